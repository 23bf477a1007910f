# Rows of "path label" in train.list and val.list, under root.
version: 1
source: list
root: data
dataset: {cache: true}
loader: {batch_size: 64}
splits:
  train:
    dataset: {list_file: train.list}
    recipe:
      presets.resize_crop: {train: true}
  val:
    dataset: {list_file: val.list}
    recipe:
      presets.resize_crop: {train: false}
    loader: {shuffle: false, pad: false}
