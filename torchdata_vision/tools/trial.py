"""A recipe from a config may be wrong in ways that show only when it runs."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def trying_recipe() -> Iterator[None]:
    """torchvision and torch refuse a step's input with errors of these types; here each is the user's mistake."""
    try:
        yield
    except (TypeError, RuntimeError, IndexError, AttributeError, ArithmeticError) as error:
        reason = str(error).strip().rpartition("\n")[2].rstrip(".")
        raise ValueError(
            f"The recipe can't be run: {reason}. Check its steps' arguments and order; for batches, they must "
            "end with tensors of one size."
        ) from error
