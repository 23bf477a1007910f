"""Lazy images and tensors: users' code runs on them as written, and what it does is recorded as ops."""
