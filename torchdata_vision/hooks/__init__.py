"""Replacements for a few functions of Pillow, torchvision and torch.

A hook replaces a function in the place where its callers look it up, so it reaches a step wherever that is held or
built. Those on DataLoader stay for as long as they are wanted. Any other is there only while some thread makes a
batch, and for other threads it does what the original does.

Elsewhere the package only registers its own types with torch (`_compat`), and follows the passes of loaders that have
its sampler (`sampling.adapters`).
"""
