"""Runs a plan on a batch: reading, realizing, and the steps that run as written."""
