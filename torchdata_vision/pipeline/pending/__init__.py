"""Images and tensors that record what anyone's code does to them, so that a whole batch can go through the kernels."""
