"""Runs a plan on a batch: reading, rendering, and the steps that run as written."""
