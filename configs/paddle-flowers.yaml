# Paddle's Flowers reader: flat BGR from 0 to 255, and labels from 1.
version: 1
source: flowers102
root: data
dataset: {cache: true, label_base: 1}
loader: {batch_size: 64}
splits:
  train:
    recipe:
      paddle.simple_transform: {train: true}
  val: &evaluation
    recipe:
      paddle.simple_transform: {train: false}
    loader: {shuffle: false, pad: false}
  test: *evaluation
