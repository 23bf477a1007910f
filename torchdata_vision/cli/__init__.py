"""The command line. Each command parses and prints, and imports `tools`, which needs torch, only when it runs."""

import typer

from .bench import bench
from .cache import cache
from .check import check
from .demo import demo
from .output import reporting
from .prepare import prepare
from .preview import preview
from .stats import stats

app = typer.Typer(
    help="Look at image data as a model will see it, check it, and time its loading.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _command in demo, bench, preview, check, stats, prepare, cache:
    app.command()(reporting(_command))


def main() -> None:
    app(prog_name="torchdata-vision")
