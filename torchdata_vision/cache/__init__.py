"""Pictures kept on disk between epochs. docs/formats.md gives the format."""
