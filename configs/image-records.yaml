# WebDataset shards under root. Patterns such as train-*.parquet or train/*.arrow work too, and root may be a URL.
version: 1
source: records
root: data
dataset: {cache: true}
loader: {batch_size: 64}
splits:
  train:
    dataset: {files: train-*.tar}
    recipe:
      presets.resize_crop: {train: true}
  val:
    dataset: {files: val-*.tar}
    recipe:
      presets.resize_crop: {train: false}
    loader: {shuffle: false, pad: false}
