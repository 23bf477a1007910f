# Oxford Flowers-102, with labels from 0.
version: 1
source: flowers102
root: data
dataset: {cache: true}
loader: {batch_size: 64}
splits:
  train:
    recipe:
      presets.resize_crop: {train: true}
  val: &evaluation
    recipe:
      presets.resize_crop: {train: false}
    loader: {shuffle: false, pad: false}
  test: *evaluation
