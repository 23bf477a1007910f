"""What the pipeline asks of the place where pictures are kept."""

from collections.abc import Iterator, Sequence
from typing import Protocol, Self

from ..errors import UnreadableError
from ..kernels.parameters import Integers


class Source(Protocol):
    """One column of pictures. A sample that can't be had gives an error in its place, and troubles no other."""

    @property
    def home(self) -> str:
        """The folder or URL that holds all the pictures. It names their cache."""

    def __len__(self) -> int: ...

    def names(self, indices: Integers) -> list[str]:
        """A name for each picture, for messages and the cache's keys. It holds no secret."""

    def identities(self, indices: Integers) -> Sequence[bytes | UnreadableError]:
        """Bytes that differ between pictures and change whenever one may have, found without fetching it."""

    def read_many(self, indices: Integers, threads: int = 1) -> Iterator[bytes | UnreadableError]:
        """Each picture's bytes, in order. Only a few are read before they are taken, which bounds memory."""

    def take(self, indices: Integers) -> Self:
        """A source of the pictures at ``indices``, in that order."""
