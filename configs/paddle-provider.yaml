# Paddle's ResNet provider, for "path label" rows: squashed, cropped, BGR less a mean, and flat.
# For a mean image, write "mean_meta: mean.npz" in the place of mean_value.
version: 1
source: list
root: .
dataset: {cache: true, exif: false}
loader: {batch_size: 64}
splits:
  train:
    dataset: {list_file: train.list}
    recipe:
      paddle.provider_transform: &provider
        train: true
        image_size: 256
        crop_size: 224
        swap_channel: [2, 1, 0]
        mean_value: [103.939, 116.779, 123.68]
  val:
    dataset: {list_file: val.list}
    recipe:
      paddle.provider_transform: {<<: *provider, train: false}
    loader: {shuffle: false, pad: false}
