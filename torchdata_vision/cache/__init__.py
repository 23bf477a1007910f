"""Pictures kept on disk between epochs. docs/cache.md gives the format."""
