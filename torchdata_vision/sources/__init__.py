"""What samples there are, their labels and their bytes."""
