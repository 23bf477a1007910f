# CIFAR-100, with its 100 fine labels.
version: 1
source: cifar100
root: data
loader: {batch_size: 256}
splits:
  train:
    recipe:
      presets.cifar: {train: true}
  test:
    recipe:
      presets.cifar: {train: false}
    loader: {shuffle: false, pad: false}
