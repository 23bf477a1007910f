"""The one executor. Every pixel that a kernel makes is made by a call of `realize`."""

from contextvars import ContextVar

import numpy as np

from ..decoding.windows import Failures
from ..kernels.parameters import Integers
from ..kernels.passes import run_pass
from ..ops.op import OpList
from ..threads import in_threads
from .kernel_calls import Passes
from .outputs import Destination
from .source import PixelSource
from .stock_passes import StockPasses

# While this holds a list, each call appends its ops to it. That is how explain() learns what runs.
observed: ContextVar[list[OpList] | None] = ContextVar("observed", default=None)

_IN_MEMORY_BUDGET = 16 << 20
_NO_WINDOWS = np.zeros((0, 4), np.int64)


def realize(source: PixelSource, ops: OpList, out: Destination, threads: int = 1) -> Failures:
    """Run ``ops`` on every picture of ``source``, and write the results into ``out``, which the caller owns.

    The ops are folded into a few kernel passes, which tell what window of each picture matters. Only those windows are
    read or decoded, for a slice of the samples at a time. A single image is a batch of one. A sample's bytes depend
    neither on the other samples nor on ``threads``.

    Returns:
        The error of each picture that can't be read, by its place. What ``out`` holds for it is arbitrary.
    """
    if (observer := observed.get()) is not None:
        observer.append(ops)
    passes = StockPasses(ops) if _goes_without_the_kernel(source, ops) else Passes(ops.fold())
    windows = _NO_WINDOWS if source.budget is None else passes.windows()
    source.expect(windows)
    write = out.writer(passes)

    def run(samples: slice) -> Failures:
        pictures, failures = source.read(samples, windows[samples])
        write(pictures, samples)
        return {samples.start + place: error for place, error in failures.items()}

    slices = [slice(0, 1)] if len(ops) == 1 else _slices(source, passes, windows, threads)
    return {sample: error for failures in in_threads(run, slices, threads) for sample, error in failures.items()}


def _goes_without_the_kernel(source: PixelSource, ops: OpList) -> bool:
    """Whether it is still being compiled, and the stock libraries would give the same bytes."""
    return not run_pass.is_ready() and source.depth() in (1, 3) and all(op.is_exact for op, _ in ops.ops)


def _slices(source: PixelSource, passes: Passes, windows: Integers, threads: int) -> list[slice]:
    """Runs of samples whose pixels fit the source's budget, at least one for each thread."""
    pixels = passes.areas() + (0 if source.budget is None else windows[:, 2] * windows[:, 3])
    return even_runs(1 + 3 * pixels, source.budget or _IN_MEMORY_BUDGET, threads)


def even_runs(costs: Integers, budget: int, multiple: int = 1) -> list[slice]:
    """Runs of samples that cost about the same, and about ``budget`` at most. ``multiple`` divides their number."""
    spent = costs.cumsum()
    total = int(spent[-1])
    count = -(-total // (budget * multiple)) * multiple
    if count == 1:
        return [slice(0, len(costs))]
    begins = np.unique((spent - costs // 2 - 1) * count // total, return_index=True)[1].tolist()
    return list(map(slice, begins, [*begins[1:], len(costs)]))
