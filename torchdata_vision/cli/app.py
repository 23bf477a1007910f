"""The commands that Typer parses. Each parses and prints, and imports `tools`, which needs torch, only when it runs."""

import typer

from .bench import bench
from .cache import cache
from .check import check
from .compile import compile_
from .demo import demo
from .output import reporting
from .prepare import prepare
from .preview import preview
from .run import SUMMARY
from .stats import stats

app = typer.Typer(
    help="Speed up a script's image loading. Look at image data as a model will see it, check it, and time it.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("run", help=SUMMARY)(lambda: None)  # Only for the list of commands: `main` doesn't let it get here.
for _command in demo, bench, preview, check, stats, prepare, cache:
    app.command()(reporting(_command))
app.command("compile")(reporting(compile_))
