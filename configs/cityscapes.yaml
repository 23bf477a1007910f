# Cityscapes in its official layout: 720-pixel crops with labels at strides 4, 8 and 16, and whole frames to evaluate.
version: 1
source: cityscapes
root: data/cityscapes
dataset: {cache: true}
splits:
  train:
    recipe:
      presets.cityscapes: {train: true}
    loader: {batch_size: 8}
  val: &evaluation
    recipe:
      presets.cityscapes: {train: false}
    loader: {batch_size: 1, shuffle: false, pad: false}
  test: *evaluation
