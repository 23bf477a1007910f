"""The command line."""

import sys


def main() -> None:
    if sys.argv[1:2] == ["run"]:  # It stands before every start of a script, so it doesn't wait for Typer to load.
        from .run import run

        run(sys.argv[2:])
    else:
        from .app import app

        app(prog_name="torchdata-vision")
