"""Published data sets: how each lays out its files, and how it is downloaded."""
