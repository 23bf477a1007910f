"""Every private name of torch, torchvision and Pillow that the package uses, each behind a self-test."""
