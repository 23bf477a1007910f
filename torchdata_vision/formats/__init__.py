"""Bytes to records or pixels."""
