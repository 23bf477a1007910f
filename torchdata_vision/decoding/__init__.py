"""Bytes to pixels. Nothing here knows where the bytes came from."""
