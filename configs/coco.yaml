# COCO 2017 as it unpacks under root. Pictures keep sizes of their own, so a batch is a tuple of them and one of targets.
version: 1
source: coco
root: data
loader: {batch_size: 8}
splits:
  train:
    dataset: {folder: train2017, annFile: annotations/instances_train2017.json}
    recipe:
      - RandomShortestSize: {min_size: [480, 544, 608, 672, 736, 800], max_size: 1333}
      - RandomHorizontalFlip
      - ToImage
      - ToDtype: {dtype: {image: float32, others: null}, scale: true}
  val:
    dataset: {folder: val2017, annFile: annotations/instances_val2017.json}
    recipe:
      - ToImage
      - ToDtype: {dtype: {image: float32, others: null}, scale: true}
    loader: {shuffle: false, pad: false}
