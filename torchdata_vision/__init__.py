"""Image datasets that run a torchvision pipeline many times faster in the stock DataLoader."""
