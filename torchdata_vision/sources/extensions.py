"""Telling a picture by its name."""

from .urls import without_query

# The usual capitals are listed too, so that the loops over every row seldom need lower().
EXTENSIONS = (
    *(".jpg", ".JPEG", ".jpeg", ".png", ".JPG", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".heic"),
    *(".jpe", ".jfif", ".jp2", ".pbm", ".pgm", ".pnm", ".ppm", ".tga"),
)


def has_extension(name: str) -> bool:
    """Whether a path or URL ends in the extension of a picture."""
    return (without_query(name) if "?" in name else name).lower().endswith(EXTENSIONS)
