"""Albumentations' pipelines. Steps are known by name, and tried on a probe before they are trusted."""

from .parts import split

__all__ = ["split"]
