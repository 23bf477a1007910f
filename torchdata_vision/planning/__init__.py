"""From a ``Compose`` to kernel parameters. Nothing here reads a pixel."""
