"""Bytes that are not plain local files: members of archives, and URLs."""
