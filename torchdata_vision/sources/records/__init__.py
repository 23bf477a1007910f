"""Pictures in the rows of shards and tables, with their labels."""
