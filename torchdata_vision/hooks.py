"""The hooks that record users' calls, keep masks' ids, and reach DataLoader's fetcher.

A hook replaces a function in the place where its callers look it up, so it reaches a step wherever that is held or
built. The one on DataLoader's fetcher stays. Any other is there only while some thread makes a batch, and for other
threads it does what the original does.

Most of what steps do to a lazy image needs no hook, since they call its methods. The hooks are on the few functions
that would read its pixels instead. Each is tried on a small picture when it is first used, and stays out of the way if
the installed library gives another result than the ops.

Elsewhere the package only registers its own types with torch (`_compat`), and follows the passes of loaders that have
its sampler (`sampling.adapters`).
"""

import contextlib
import functools
import os
import pkgutil
import threading
from collections.abc import Callable, Iterator, Sequence
from contextvars import Context, ContextVar
from typing import Any

import numpy as np
import PIL.Image
import torch
from PIL import ImageEnhance, ImageOps
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import functional, v2

from ._compat import fetchers, tensor_objects
from ._compat import torchvision_functions as torchvisions
from ._compat.assumptions import assumption
from .kernels import parameters as p
from .lazy import composing, conversions, finishing, functions, images, masks, tensors
from .lazy.recording import Recording, current
from .lazy.trace import Trace
from .reading.lazy_files import fixed_through_cache
from .transforms.delivery import Delivery
from .transforms.fixed import Fixed

Example = Callable[[Any], Sequence[Any]]  # From a PIL image to the arguments of a function's self-test.

_MISSING = object()
_MOST_TABLES = 64
_ADJUSTMENTS = {"adjust_brightness": p.BRIGHTNESS, "adjust_contrast": p.CONTRAST, "adjust_saturation": p.SATURATION}
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # A worker that is forked while another thread holds it would wait for ever.
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class Hook:
    """One replacement. ``owner`` is a class, or a dict such as a module's ``vars``; ``wrap`` takes the original."""

    def __init__(self, owner: Any, name: Any, wrap: Callable[[Any], Any]) -> None:
        self._owner, self._name, self._wrap = owner, name, functools.cache(wrap)
        self._own = owner if isinstance(owner, dict) else vars(owner)

    def put_in(self) -> None:
        self._before = self._own.get(self._name, _MISSING)  # A class may only have inherited it.
        original = getattr(self._owner, self._name) if self._before is _MISSING else self._before
        self._replacement = self._wrap(original)
        self._set(self._replacement)

    def take_out(self) -> None:
        if self._own.get(self._name) is not self._replacement:  # Somebody else's replacement stays.
            return
        if self._before is _MISSING:
            delattr(self._owner, self._name)
        else:
            self._set(self._before)

    def _set(self, value: Any) -> None:
        if self._own is self._owner:
            self._owner[self._name] = value
        else:
            setattr(self._owner, self._name, value)


class Hooks:
    """Hooks that are in place within ``with``. Any number of threads may be within it, any number of times."""

    def __init__(self, make: Callable[[], Sequence[Hook]]) -> None:
        self._all, self._users = functools.cache(make), 0

    def __enter__(self) -> None:
        with _lock:
            for hook in () if self._users else self._all():
                hook.put_in()
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with _lock:
            self._users -= 1
            for hook in () if self._users else self._all():
                hook.take_out()


# Fetching


def around_fetches(fetch: Callable[[Any, Any, Any], Any]) -> None:
    """From now on, have every DataLoader of a map-style data set call ``fetch(original, fetcher, indices)``."""

    def wrap(original: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        return functools.wraps(original)(
            lambda fetcher, possibly_batched_index: fetch(original, fetcher, possibly_batched_index)
        )

    Hook(fetchers.fetcher_class(), "fetch", wrap).put_in()


# Recording


class _Recorded:
    """A function that tries ``record`` first during a recording. It equals the original, and pickles as it.

    Args:
        record: Gives a lazy result, or None where the original must run.
    """

    def __init__(self, record: Callable[..., Any], example: Example, original: Any) -> None:
        functools.update_wrapper(self, original)
        self._record, self._original = record, original
        name = getattr(original, "__qualname__", record.__name__)
        self._agrees = assumption(f"The library of {name}", "the recording of that function")(
            lambda: Context().run(_agree, record, original, example)  # Apart from the batch that is being made.
        )

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if not torch.compiler.is_compiling() and current.get() and self._agrees():
            try:
                result = self._record(*arguments, **keywords)
            except (TypeError, ValueError, LookupError):  # The library has the last word on arguments.
                result = None
            if result is not None:
                return result
        return self._original(*arguments, **keywords)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self._original

    def __hash__(self) -> int:
        return hash(self._original)

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (f"{self._original.__module__}:{self._original.__qualname__}",)


def _agree(record: Callable[..., Any], original: Callable[..., Any], example: Example) -> bool:
    """Whether the ops that are recorded for a function give the library's result, to within a level."""
    pixels = (np.arange(20 * 24 * 3) ** 2 % 211 + 20).astype(np.uint8).reshape(20, 24, 3)
    trace = Trace.of_array(pixels, "RGB")
    trace.origin.size = 1 << 10, 1 << 10  # Some ops are recorded only for large pictures.
    with Recording():
        recorded = record(*example(images.lazy_image(trace, dict)))
    if recorded is None:  # As under a default dtype that the kernels don't write.
        return True
    ours, theirs = np.asarray(recorded), np.asarray(original(*example(PIL.Image.fromarray(pixels))))
    alike = (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    return alike and np.allclose(ours, theirs, 0, 1 if ours.dtype == np.uint8 else 1e-4)


def _tensor_of(image: Any) -> Any:
    lazy = conversions.pil_to_tensor(image)
    return torch.from_numpy(np.array(image)).permute(2, 0, 1) if lazy is None else lazy


def _floats_of(image: Any) -> Any:
    lazy = conversions.to_tensor(image)
    return _tensor_of(image) / 255 if lazy is None else lazy


def _enhancer(code: int, kind: type) -> Hook:
    """Such a class reads the image in ``__init__``. That is put off, and the object gets its own ``enhance``."""

    def wrap(make: Callable[[Any, Any], None]) -> Callable[..., None]:
        def run(image: Any, factor: float) -> Any:
            enhancer: Any = object.__new__(kind)
            make(enhancer, image)
            return enhancer.enhance(factor)

        run.__qualname__ = f"ImageEnhance.{kind.__name__}"
        enhance = _Recorded(functions.enhancing(code, "ImageEnhance"), lambda image: (image, 1.4), run)

        def make_lazily(enhancer: Any, image: Any) -> None:
            if (
                type(enhancer) is kind
                and not torch.compiler.is_compiling()
                and current.get()
                and functions.recordable(image)
            ):
                enhancing = functools.partial(enhance, image.copy())
                vars(enhancer).update(image=image, enhance=enhancing, degenerate=enhancing(0.0))
            else:
                make(enhancer, image)

        return make_lazily

    return Hook(kind, "__init__", wrap)


def _compose(kind: type, method: str, example: Callable[[], Any]) -> Hook:
    """``example`` makes a ``Compose`` that draws nothing, for the self-test."""

    def wrap(original: Callable[..., Any]) -> Callable[..., Any]:
        @assumption("torchvision", "the short cut through Compose")
        def agrees() -> bool:
            ours = functools.partial(composing.run_steps, (compose := example()).transforms)
            return Context().run(_agree, ours, functools.partial(original, compose), lambda image: [image])

        def call(compose: Any, *inputs: Any, **keywords: Any) -> Any:
            lone = len(inputs) == 1 and not keywords and type(compose.transforms) in (list, tuple)
            if not torch.compiler.is_compiling() and lone and current.get() and agrees():
                return composing.run_steps(compose.transforms, inputs[0])
            return original(compose, *inputs, **keywords)

        return call

    return Hook(kind, method, wrap)


def _v1_example() -> Any:
    return v1.Compose([v1.ToTensor(), v1.Normalize([0.1, 0.2, 0.3], [0.4, 0.5, 0.6])])


def _v2_example() -> Any:
    closing = v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.1], [0.4]), v2.ToPureTensor()
    return v2.Compose([v2.CenterCrop(9), v2.Resize((5, 7)), *closing])


def _remembering(kind: type, original: Callable[..., Any]) -> Callable[..., Any]:
    """v1's policies work out their table of magnitudes for each picture, which costs more than CIFAR's pixels."""
    tables: dict[str, Any] = {}

    def table(step: Any, *arguments: Any) -> Any:
        if torch.compiler.is_compiling() or type(step) is not kind or not current.get():
            return original(step, *arguments)
        if (key := repr((arguments, torch.get_default_dtype()))) not in tables:
            if len(tables) >= _MOST_TABLES:
                tables.clear()
            tables[key] = original(step, *arguments)
        return tables.get(key) or original(step, *arguments)

    return table


def _our_method(record: Callable[[Any, Any], Any], original: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def method(step: Any, value: Any) -> Any:
        result = record(step, value)
        return original(step, value) if result is None else result

    return method


def _forcing_data(original: Any) -> property:
    """``other.data = tensor`` takes the tensor's memory without asking it."""

    def assign(other: torch.Tensor, tensor: Any) -> None:
        tensors.force(tensor, "data")
        original.__set__(other, tensor)

    return property(original.__get__, assign)


def _forcing(original: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any, **keywords: Any) -> Any:
        tensors.force([arguments, list(keywords.values())], original.__name__)
        return original(*arguments, **keywords)

    return call


def _leaving_compiled_code_alone(original: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """``torch.compile`` looks into the values that it is given, so it gets real ones, and nothing is recorded in it."""

    def on_entry(callback: Any) -> Any:
        if callback is not None and (recording := current.get()):
            finishing.force_all(recording, "torch.compile")
            recording.pause()
        return original(callback)

    return on_entry


def _for_recording() -> list[Hook]:
    on_pil, on_tensors, in_v2 = torchvisions.for_pil_images, torchvisions.for_tensors, torchvisions.in_v2
    tensor_types = torch.Tensor, tv_tensors.Image
    # What records a function, the places where that is looked up, and the arguments of its self-test.
    table: list[tuple[Callable[..., Any], list[torchvisions.Site], Example]] = [
        (functions.autocontrast, [(vars(ImageOps), "autocontrast")], lambda image: [image]),
        (functions.equalize, [(vars(ImageOps), "equalize")], lambda image: [image]),
        (functions.pad, on_pil("pad") + in_v2("pad", PIL.Image.Image), lambda image: [image, [1, 2, 3, 4], 9]),
        (functions.adjust_hue, on_pil("adjust_hue") + in_v2("adjust_hue", PIL.Image.Image), lambda image: [image, 0.2]),
        *(  # These call ImageEnhance, which is hooked too. That way costs more.
            (functions.enhancing(code, name), on_pil(name) + in_v2(name, PIL.Image.Image), lambda image: [image, 1.4])
            for name, code in _ADJUSTMENTS.items()
        ),
        (functions.to_grayscale, on_pil("to_grayscale"), lambda image: [image, 3]),
        (conversions.to_tensor, [(vars(functional), "to_tensor")], lambda image: [image]),
        (conversions.pil_to_tensor, [(vars(functional), "pil_to_tensor")], lambda image: [image]),
        (conversions.pil_to_tensor, [(vars(v2.functional), "pil_to_tensor")], lambda image: [image]),
        (conversions.to_image, [(vars(v2.functional), "to_image")], lambda image: [image]),
        (conversions.convert_image_dtype, on_tensors("convert_image_dtype"), lambda image: [_tensor_of(image)]),
        (
            conversions.to_dtype,
            in_v2("to_dtype", *tensor_types),
            lambda image: [_tensor_of(image), torch.float32, True],
        ),
        (
            conversions.normalize,
            on_tensors("normalize") + in_v2("normalize", *tensor_types),
            lambda image: [_floats_of(image), [0.1, 0.2, 0.3], [0.4, 0.5, 0.6]],
        ),
    ]
    return [
        *(
            Hook(*site, functools.partial(_Recorded, record, example))
            for record, sites, example in table
            for site in sites
        ),
        _enhancer(p.BRIGHTNESS, ImageEnhance.Brightness),
        _enhancer(p.CONTRAST, ImageEnhance.Contrast),
        _enhancer(p.SATURATION, ImageEnhance.Color),
        _enhancer(p.SHARPNESS, ImageEnhance.Sharpness),
        _compose(v1.Compose, "__call__", _v1_example),
        _compose(v2.Compose, "forward", _v2_example),
        *(Hook(kind, name, functools.partial(_remembering, kind)) for kind, name in torchvisions.magnitude_tables()),
        # Our own steps are hooked too, since transforms/ lies below lazy/ and can't import it.
        Hook(Fixed, "__call__", functools.partial(_our_method, fixed_through_cache)),
        Hook(Delivery, "converted", functools.partial(_our_method, conversions.deliver)),
        *(_guarding_lazy_tensors() if tensor_objects.can_be_lazy() else ()),
    ]


def _guarding_lazy_tensors() -> list[Hook]:
    """The ways to a tensor's memory that pass over its class."""
    return [
        Hook(torch.Tensor, "data", _forcing_data),
        Hook(vars(torch), "to_dlpack", _forcing),
        Hook(vars(torch.utils.dlpack), "to_dlpack", _forcing),
        Hook(*tensor_objects.start_of_compiled_code(), _leaving_compiled_code_alone),
    ]


_recording_hooks = Hooks(_for_recording)


@contextlib.contextmanager
def recording_with(recording: Recording) -> Iterator[None]:
    """Users' code runs within this. Call `finishing.finish` afterwards."""
    with _recording_hooks, recording:
        yield


# Masks

_has_masks = ContextVar("has_masks", default=False)


def _minding_masks(call: Callable[..., Any]) -> Callable[..., Any]:
    def call_step(step: Any, *inputs: Any, **keywords: Any) -> Any:
        if torch.compiler.is_compiling() or keywords or not _has_masks.get():
            return call(step, *inputs, **keywords)
        return masks.call_step(call, step, *inputs)

    return call_step


_mask_hooks = Hooks(lambda: [Hook(kind, "forward", _minding_masks) for kind in masks.classes_with_a_forward()])


@contextlib.contextmanager
def keeping_mask_ids() -> Iterator[None]:
    """Within this, v2's steps know a mask that is a PIL image for what it is."""
    token = _has_masks.set(True)
    try:
        with _mask_hooks:
            yield
    finally:
        _has_masks.reset(token)
