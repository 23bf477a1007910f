# One folder for each class in train/ and val/, under root, with the usual ImageNet recipe written out.
version: 1
source: folder
root: data
dataset: {cache: true}
loader: {batch_size: 64}
splits:
  train:
    dataset: {folder: train}
    recipe:
      - RandomResizedCrop: 224
      - RandomHorizontalFlip
      - ToImage
      - ToDtype: {dtype: float32, scale: true}
      - Normalize: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
      - ToPureTensor
  val:
    dataset: {folder: val}
    recipe:
      presets.resize_crop: {train: false}
    loader: {shuffle: false, pad: false}
