"""``run``: starts a command with the switch on in every Python below it."""

import argparse
import os
import shutil
import signal
import sys
from typing import NoReturn

from ..switch.settings import Settings

SUMMARY = "Run a command, such as python train.py, with the pictures of its DataLoaders sped up."

_CANNOT_RUN, _NOT_FOUND = 126, 127  # A shell's exit statuses.


def _parser() -> argparse.ArgumentParser:
    usage = "%(prog)s [--cache [FOLDER]] [--cache-limit SIZE] [--check] [--quiet] COMMAND..."
    parser = argparse.ArgumentParser("torchdata-vision run", usage, SUMMARY, allow_abbrev=False)
    parser.add_argument(
        "--cache", metavar="[FOLDER]", help="Keep decoded pixels on disk, by default in your cache folder."
    )
    parser.add_argument("--cache-limit", metavar="SIZE", help="The most that the cache may take, such as 20GB.")
    parser.add_argument(
        "--check", action="store_true", help="Also run every op on the stock libraries, and stop at a difference."
    )
    parser.add_argument("--quiet", action="store_true", help="Print neither the first line nor the report.")
    parser.add_argument(
        "command", nargs=argparse.REMAINDER, metavar="COMMAND...", help="The program and its arguments."
    )
    return parser


def _with_cache_spelled_out(arguments: list[str], parser: argparse.ArgumentParser) -> list[str]:
    """``--cache`` as ``--cache=FOLDER`` or ``--cache=``. The next word is its folder unless that is a program."""
    place = 0
    while place < len(arguments) and arguments[place].startswith("-") and arguments[place] not in ("--", "--cache"):
        place += 1 + (arguments[place] == "--cache-limit")
    if arguments[place : place + 1] != ["--cache"]:
        return arguments
    word, following, *_ = *arguments[place + 1 :], "-", "-"
    if shutil.which(word) and os.path.isdir(word) and shutil.which(following):
        parser.error(f"{word} is both a folder and a program. Write --cache={word}, or --cache -- {word}.")
    folder = "" if word.startswith("-") or shutil.which(word) else word
    return [*arguments[:place], f"--cache={folder}", *arguments[place + 1 + bool(folder) :]]


def run(arguments: list[str]) -> NoReturn:
    """The command takes this process's place, so its arguments, signals and exit status need no passing on."""
    parser = _parser()
    options = parser.parse_args(_with_cache_spelled_out(arguments, parser))
    if not (command := options.command[options.command[:1] == ["--"] :]):
        parser.error("Name a command to run, such as: python train.py")
    cache = options.cache is not None and (options.cache or True)
    try:
        environment = Settings.of(cache, options.cache_limit, options.check, options.quiet).environment()
    except ValueError as error:
        parser.error(str(error).replace("cache_limit", "--cache-limit"))
    try:
        _become(command, environment)
    except OSError as error:
        hint = f" A script needs its interpreter: python {command[0]}" if command[0].endswith(".py") else ""
        hint += f" {options.cache} was taken for the cache's folder, since it is no program." if options.cache else ""
        status = _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN
        parser.exit(status, f"Error: {command[0]} can't be run: {error.strerror}.{hint}\n")


def _become(command: list[str], environment: dict[str, str]) -> NoReturn:
    if sys.platform == "win32":  # There, exec would hand the console back while the command runs.
        import subprocess

        signal.signal(signal.SIGINT, lambda *_: None)  # The console tells the command itself.
        sys.exit(subprocess.call([shutil.which(command[0]) or command[0], *command[1:]], env=environment))
    for ignored_by_python in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execvpe(command[0], command, environment)
