"""The batch that a DataLoader has asked for, for data sets that hear of it only through somebody's ``__getitem__``."""

import operator
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Self

from . import generators
from .keys import InnerIndex, KeyedIndex


@dataclass(eq=False)
class Request:
    """Within ``with``, this is the `current` one.

    Attributes:
        indices: Those that the data set is asked for.
        outer: The sampler's index for each of them. They differ behind a ``Subset``.
        place: The place of the sample that is being made, where that is known.
        ahead: What our data sets have made before they were asked for it, by their ids.
        afterwards: What to call when the batch is complete.
    """

    indices: Sequence[Any]
    outer: Sequence[Any]
    place: int | None = None
    ahead: dict[int, Any] = field(default_factory=dict)
    afterwards: list[Callable[[], object]] = field(default_factory=list)

    def __enter__(self) -> Self:
        self._token = current.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        current.reset(self._token)
        for function in self.afterwards:
            function()

    @property
    def is_keyed(self) -> bool:
        """Whether a `ReproducibleSampler` is behind it."""
        return len(self.outer) > 0 and isinstance(self.outer[0], KeyedIndex)

    def keyed_indices(self) -> Sequence[Any]:
        """`indices`, each with the draws of its outer index."""
        return inheriting(self.indices, self.outer) if self.is_keyed and are_integers(self.indices) else self.indices

    def one_by_one(self, dataset: Any) -> list[Any]:
        """Its samples, from the data set's ``__getitem__``."""
        samples = []
        with self:
            for self.place, index in enumerate(self.indices):  # noqa: B020
                samples.append(dataset[index])
        return samples


current: ContextVar[Request | None] = ContextVar("request", default=None)


def are_integers(indices: Sequence[Any]) -> bool:
    """Whether there are indices, and they are whole numbers. Users' data sets may take anything as an index."""
    try:
        return len([*map(operator.index, indices)]) > 0
    except TypeError:
        return False


def inheriting(indices: Sequence[Any], outer: Sequence[Any]) -> Sequence[Any]:
    """Each index with the draws of its outer one, if that has any."""
    if indices is outer:
        return indices
    return [InnerIndex(index, of) if isinstance(of, KeyedIndex) else index for index, of in zip(indices, outer)]


def with_keys(indices: Sequence[Any]) -> Sequence[Any]:
    """The indices that one of our data sets is asked for, keyed if a `ReproducibleSampler` is behind the request.

    If a wrapper's ``__getitems__`` hides which sample is being made, they take the draws of the batch's first index,
    which gives new ones for each read. Those repeat too, as long as the batches are the same.
    """
    request = current.get()
    if not (request and request.is_keyed and are_integers(indices)) or isinstance(indices[0], KeyedIndex):
        return indices
    if generators.are_borrowed() and generators.in_main_thread():  # A step is reading, and draws from its own seed.
        return indices
    if (
        request.place is None
        and len(indices) == len(request.indices)
        and all(map(operator.is_, indices, request.indices))
    ):
        return request.keyed_indices()
    return inheriting(indices, [request.outer[request.place or 0]] * len(indices))
