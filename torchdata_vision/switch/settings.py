"""The switch's options, and how they reach the programs that ``run`` starts."""

import dataclasses
import json
import os
from dataclasses import dataclass
from typing import Self

SETTINGS_VARIABLE = "TORCHDATA_VISION_SWITCH"  # startup/sitecustomize.py reads it too.
TALLY_VARIABLE = "TORCHDATA_VISION_TALLY"  # The folder of the process that prints the report.


@dataclass(frozen=True)
class Settings:
    """As for `install`."""

    cache: bool | str = False  # A folder is absolute, since a script may change its directory.
    cache_limit: int | None = None
    check: bool = False
    quiet: bool = False

    @classmethod
    def of(
        cls, cache: bool | str | os.PathLike[str], cache_limit: float | str | None, check: bool, quiet: bool
    ) -> Self:
        """Raises ValueError for a limit that can't be read."""
        limit = None
        if cache_limit is not None:
            from ..cache.budget import parse_limit  # It loads NumPy, which ``run`` otherwise does without.

            limit = parse_limit(cache_limit)
        folder = os.path.abspath(os.path.expanduser(cache)) if cache and cache is not True else bool(cache)
        return cls(folder, limit, bool(check), bool(quiet))

    @classmethod
    def from_environment(cls) -> Self:
        return cls(**json.loads(os.environ[SETTINGS_VARIABLE]))

    def environment(self) -> dict[str, str]:
        """This process's, changed so that every Python that inherits it turns the switch on when it imports torch."""
        paths = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup"), os.environ.get("PYTHONPATH")
        own = {
            SETTINGS_VARIABLE: json.dumps(dataclasses.asdict(self)),
            "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        }
        return {name: value for name, value in os.environ.items() if name != TALLY_VARIABLE} | own
