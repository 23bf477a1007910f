"""The jobs behind the commands. Each returns plain values for the command line to print."""
