"""From a source's files to pixels: decoded now, or read from the cache."""
