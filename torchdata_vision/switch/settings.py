"""The switch's options, and how they reach the programs that ``run`` starts.

``run`` loads this before every command, so it does without dataclasses, json and typing, which take 25 ms to import.
"""

import os

from ..cache.limits import parse_limit

SETTINGS_VARIABLE = "TORCHDATA_VISION_SWITCH"  # startup/sitecustomize.py reads it too.
TALLY_VARIABLE = "TORCHDATA_VISION_TALLY"  # The folder of the process that prints the report.


class Settings:
    """As for `install`. Raises ValueError for a limit that can't be read."""

    def __init__(
        self, cache: bool | str | os.PathLike[str], cache_limit: float | str | None, check: bool, quiet: bool
    ) -> None:
        # A folder is made absolute, since a script may change its directory.
        self.cache = os.path.abspath(os.path.expanduser(cache)) if cache and cache is not True else bool(cache)
        self.check, self.quiet = bool(check), bool(quiet)
        self.cache_limit = parse_limit(cache_limit)

    def under_run(self) -> "Settings":
        """These, overruled by each option that was given to ``run``, if that started this program."""
        import ast

        given = ast.literal_eval(os.environ.get(SETTINGS_VARIABLE, "{}"))
        return Settings(**vars(self) | given)

    def environment(self) -> dict[str, str]:
        """This process's, changed so that every Python that inherits it turns the switch on when it imports torch."""
        paths = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup"), os.environ.get("PYTHONPATH")
        given = {name: value for name, value in vars(self).items() if value is not None and value is not False}
        own = {SETTINGS_VARIABLE: ascii(given), "PYTHONPATH": os.pathsep.join(filter(None, paths))}
        return {name: value for name, value in os.environ.items() if name != TALLY_VARIABLE} | own

    def first_line(self) -> str:
        cache = f"a cache in {self.cache}" if isinstance(self.cache, str) else "a cache" if self.cache else "no cache"
        return f"the switch is on, with {cache}{', and checks every op' if self.check else ''}."
