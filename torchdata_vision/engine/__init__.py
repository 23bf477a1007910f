"""Makes pixels: `realize` runs a list of operations on the pictures of a `PixelSource`."""
