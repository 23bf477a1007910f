"""List files: a row for each image, with its labels or its mask."""
