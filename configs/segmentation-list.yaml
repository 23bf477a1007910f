# Rows of "image mask" in train.list and val.list, under root. Evaluation gives whole images, so one at a time.
version: 1
source: segmentation
root: data
dataset: {cache: true}
splits:
  train:
    dataset: {list_file: train.list}
    recipe:
      presets.cityscapes: {train: true, crop_size: 512, strides: null}
    loader: {batch_size: 8}
  val:
    dataset: {list_file: val.list}
    recipe:
      presets.cityscapes: {train: false}
    loader: {batch_size: 1, shuffle: false, pad: false}
