"""Memory for batches and tables, and its way between processes."""
