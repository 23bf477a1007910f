"""``run``: starts a command with the switch on in every Python below it.

Its start delays every command, so it does without argparse, shutil and typing, which take 20 ms to import.
"""

import os
import signal
import sys

from ..switch.settings import Settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

SUMMARY = "Run a command, such as python train.py, with the pictures of its DataLoaders sped up."

_USAGE = "Usage: torchdata-vision run [--cache [FOLDER]] [--cache-limit SIZE] [--check] [--quiet] COMMAND..."
_HELP = f"""{_USAGE}

  {SUMMARY}

Options:
  --cache [FOLDER]    Keep decoded pixels on disk, by default in your cache folder.
  --cache-limit SIZE  The most that the cache may take, such as 20GB.
  --check             Also run every op on the stock libraries, and stop at a difference.
  --quiet             Print neither the first line nor the report.
  -h, --help          Show this message and exit."""
_MISUSED, _CANNOT_RUN, _NOT_FOUND = 2, 126, 127  # A shell's exit statuses.


def run(arguments: list[str]) -> "NoReturn":
    """The command takes this process's place, so its arguments, signals and exit status need no passing on."""
    try:
        settings, command = _parse(arguments)
    except ValueError as error:
        _fail(_MISUSED, f"{_USAGE}\n\nError: {str(error).replace('cache_limit is', '--cache-limit is')}")
    try:
        _become(command, settings.environment())
    except OSError as error:
        hint = f" A script needs its interpreter: python {command[0]}" if command[0].endswith(".py") else ""
        status = _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN
        _fail(status, f"Error: {command[0]} can't be run: {error.strerror}.{_folder_hint(settings.cache)}{hint}")


def _parse(arguments: list[str]) -> tuple[Settings, list[str]]:
    """The options, and the command that follows them. Raises ValueError."""
    words, flags = list(arguments), set[str]()
    cache: bool | str = False
    limit = None
    while words and words[0].startswith("-") and (word := words.pop(0)) != "--":
        name, equals, value = word.partition("=")
        if word in ("-h", "--help"):
            print(_HELP)
            sys.exit()
        elif word in ("--check", "--quiet"):
            flags.add(word)
        elif name == "--cache":
            cache = (words.pop(0) if not equals and _begins_with_a_folder(words) else value) or True
        elif name == "--cache-limit":
            limit = words.pop(0) if words and not equals else value
        else:
            raise ValueError(f"No such option: {word}. The command's own options go behind its name.")
    if not (words and words[0]):
        raise ValueError(f"Name a command to run, such as python train.py.{_folder_hint(cache)}")
    return Settings(cache, limit, "--check" in flags, "--quiet" in flags), words


def _begins_with_a_folder(words: list[str]) -> bool:
    """The word after ``--cache`` is its folder unless it is an option or a program."""
    word, following, *_ = *words, "-", "-"
    if _is_program(word) and os.path.isdir(word) and _is_program(following):
        raise ValueError(f"{word} is both a folder and a program. Write --cache={word}, or --cache -- {word}.")
    return not (word.startswith("-") or _is_program(word) or os.path.isfile(word))


def _is_program(word: str) -> bool:
    if sys.platform == "win32":  # There, its name may lack an extension.
        import shutil

        return shutil.which(word) is not None
    paths = [word] if os.sep in word else [os.path.join(folder, word) for folder in os.get_exec_path()]
    return any(os.path.isfile(path) and os.access(path, os.X_OK) for path in paths)


def _folder_hint(cache: bool | str) -> str:
    """A misspelt program after ``--cache`` passes for a folder."""
    return f" {cache} was taken for the cache's folder." if isinstance(cache, str) and not os.path.isdir(cache) else ""


def _fail(status: int, message: str) -> "NoReturn":
    print(message, file=sys.stderr)
    sys.exit(status)


def _become(command: list[str], environment: dict[str, str]) -> "NoReturn":
    if sys.platform == "win32":  # There, exec would hand the console back while the command runs.
        import shutil
        import subprocess

        signal.signal(signal.SIGINT, lambda *_: None)  # The console tells the command itself.
        sys.exit(subprocess.call([shutil.which(command[0]) or command[0], *command[1:]], env=environment))
    for ignored_by_python in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execvpe(command[0], command, environment)
