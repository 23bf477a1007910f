"""What stands between a data set and DataLoader: the sampler, keys, collation and batch memory."""
