# Paddle's reader of "path<TAB>label" rows: flat BGR from 0 to 255. Its paths start from the working directory.
version: 1
source: list
root: .
dataset: {cache: true}
loader: {batch_size: 64}
splits:
  train:
    dataset: {list_file: train.list}
    recipe:
      paddle.simple_transform: {train: true}
  val:
    dataset: {list_file: val.list}
    recipe:
      paddle.simple_transform: {train: false}
    loader: {shuffle: false, pad: false}
