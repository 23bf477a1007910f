# Paddle's CIFAR-100 reader: labels of shape (B, 1), and no partial batch in training.
version: 1
source: cifar100
root: data
loader: {batch_size: 128, collate_fn: paddle.collate_cifar}
splits:
  train:
    recipe:
      paddle.cifar_transform: {train: true}
    loader: {drop_last: true}
  test:
    recipe:
      paddle.cifar_transform: {train: false}
    loader: {shuffle: false, pad: false}
