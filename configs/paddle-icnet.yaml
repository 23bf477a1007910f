# Paddle's Cityscapes reader for ICNet: BGR less its mean, and each label with the indices of the pixels that count.
# This reads the official layout. For the reader's own lists, give each split a line such as
#   dataset: {list_file: train.list}
version: 1
source: cityscapes
root: data/cityscapes
dataset: {cache: true}
loader: {collate_fn: paddle.collate_icnet}
splits:
  train:
    recipe:
      paddle.icnet_transform: {train: true}
    loader: {batch_size: 32}
  val: &evaluation
    recipe:
      paddle.icnet_transform: {train: false}
    loader: {batch_size: 1, shuffle: false, pad: false}
  test: *evaluation
