"""The order of the samples, and the keys from which their random draws follow."""
