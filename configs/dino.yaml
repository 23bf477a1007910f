# DINO's two views of 224 pixels and eight of 96, on one folder for each class in train/ and val/. A batch's images
# are a list of ten tensors. The blur is torchvision's Gaussian; DINO calls Pillow's, which approximates one by boxes.
version: 1
source: folder
root: data
dataset: {cache: true}
loader: {batch_size: 64}
splits:
  train:
    dataset: {folder: train}
    recipe:
      MultiView:
        - - &large {RandomResizedCrop: {size: 224, scale: [0.4, 1], interpolation: bicubic}}
          - &colours
            Compose:
              - RandomHorizontalFlip
              - RandomApply: {p: 0.8, transforms: [{ColorJitter: {brightness: 0.4, contrast: 0.4, saturation: 0.2, hue: 0.1}}]}
              - RandomGrayscale: 0.2
          - &blur {GaussianBlur: {kernel_size: 17, sigma: [0.1, 2]}}
          - &ending
            Compose:
              - ToImage
              - ToDtype: {dtype: float32, scale: true}
              - Normalize: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
              - ToPureTensor
        - - *large
          - *colours
          - RandomApply: {p: 0.1, transforms: [*blur]}
          - RandomSolarize: {threshold: 128, p: 0.2}
          - *ending
        - &small
          - RandomResizedCrop: {size: 96, scale: [0.05, 0.4], interpolation: bicubic}
          - *colours
          - RandomApply: {p: 0.5, transforms: [*blur]}
          - *ending
        - *small
        - *small
        - *small
        - *small
        - *small
        - *small
        - *small
    loader: {drop_last: true}
  val:
    dataset: {folder: val}
    recipe:
      - Resize: {size: 256, interpolation: bicubic}
      - CenterCrop: 224
      - *ending
    loader: {shuffle: false, pad: false}
