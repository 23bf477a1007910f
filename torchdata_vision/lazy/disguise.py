"""Lets a lazy class pass for the real one."""

from typing import Any


class Disguise(type):
    """A class that equals its ``stands_for``, and has its name. torchvision looks up fills by a value's exact type."""

    stands_for: type

    def __init__(cls, *arguments: Any) -> None:
        super().__init__(*arguments)
        cls.__module__, cls.__name__ = cls.stands_for.__module__, cls.stands_for.__name__

    def __eq__(cls, other: object) -> bool:
        return cls is other or cls.stands_for is other

    def __ne__(cls, other: object) -> bool:
        return not cls == other

    def __hash__(cls) -> int:
        return hash(cls.stands_for)
