"""``make_loader``, and the way of a batch from a DataLoader to the device."""
