"""Self-tests of what the package assumes about another library's internals."""

import functools
import warnings
from collections.abc import Callable
from contextvars import Context, ContextVar


def assumption(library: str, shortcut: str) -> Callable[[Callable[[], bool]], Callable[[], bool]]:
    """Decorate a self-test. The result tells whether the assumption holds, and runs the test once in each process.

    A test that raises has failed. A failure gives one warning, and the caller then takes the library's ordinary
    route, which is slower and gives the same result. Within the test itself the assumption holds, so that it can try
    the shortcut.

    Args:
        library: The library's name and version, for the warning.
        shortcut: What is turned off if the test fails, as the subject of "... is off".
    """

    def decorate(self_test: Callable[[], bool]) -> Callable[[], bool]:
        is_running = ContextVar("self_test", default=False)

        @functools.cache
        def result() -> bool:
            try:
                (context := Context()).run(is_running.set, True)
                passed = bool(context.run(self_test))  # Apart from any batch that is being made.
            except Exception:
                passed = False
            if not passed:
                warnings.warn(
                    f"{library} has changed what torchdata_vision relies on, so {shortcut} is off. "
                    "Results stay the same, but come more slowly.",
                    stacklevel=1,
                )
            return passed

        @functools.wraps(self_test)
        def holds() -> bool:
            return is_running.get() or result()

        return holds

    return decorate
