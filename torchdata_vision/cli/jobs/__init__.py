"""The work behind the commands. Each job returns what ``--json`` prints."""
