"""Lets a lazy class pass for the real one."""

import copyreg
import pkgutil
from typing import Any


class Disguise(type):
    """A class that equals its ``stands_for``, has its name and its instances, and pickles as it.

    torchvision looks up fills by a value's exact type. To tell a lazy value, ask ``issubclass(type(value), ...)``.
    """

    stands_for: type

    def __init__(cls, *arguments: Any) -> None:
        super().__init__(*arguments)
        cls.__module__, cls.__name__ = cls.stands_for.__module__, cls.stands_for.__name__
        cls.__qualname__ = cls.__name__
        copyreg.pickle(type(cls), _as_the_real_class)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, cls.stands_for)

    def __eq__(cls, other: object) -> bool:
        return cls is other or cls.stands_for is other

    def __ne__(cls, other: object) -> bool:
        return not cls == other

    def __hash__(cls) -> int:
        return hash(cls.stands_for)


def _as_the_real_class(kind: Any) -> tuple[Any, ...]:
    return pkgutil.resolve_name, (f"{kind.__module__}:{kind.__name__}",)
