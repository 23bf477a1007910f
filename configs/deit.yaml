# DeiT's recipe, on one folder for each class in train/ and val/. It needs timm. MixUp and CutMix belong to the loop.
version: 1
source: folder
root: data
dataset: {cache: true}
loader: {batch_size: 64}
splits:
  train:
    dataset: {folder: train}
    recipe:
      timm.create_transform:
        is_training: true
        auto_augment: rand-m9-mstd0.5-inc1
        interpolation: bicubic
        re_prob: 0.25
        re_mode: pixel
    loader: {drop_last: true}
  val:
    dataset: {folder: val}
    recipe:
      timm.create_transform: {interpolation: bicubic, crop_pct: 0.875}
    loader: {shuffle: false, pad: false}
