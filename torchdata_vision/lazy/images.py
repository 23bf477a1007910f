"""A PIL image that records what is done to it, and becomes real when anything else is asked."""

import copy
import weakref
from collections.abc import Callable, Iterable
from types import FunctionType
from typing import Any

import numpy as np
import PIL.Image
import torch

from .._compat import image_objects
from ..engine.values import as_pil
from ..kernels.parameters import Bytes
from . import methods
from .disguise import Disguise
from .locking import becoming_real
from .recording import current, is_left_to_pillow, note_forced
from .trace import Trace

Info = dict[Any, Any]
FindInfo = Callable[[], Info]  # Gives a new dict each time. With a cache, it may be the only read of the file.

# These read no pixel, or only through methods that are recorded.
_INHERITED = {"getbands", "rotate", "__enter__", "__init__", "__repr__", *image_objects.HARMLESS_METHODS}
_MOST_BYTES_A_PIXEL = 8  # Outside a batch, a lazy image holds no more than this. A real one takes four.


class LazyImage(PIL.Image.Image, metaclass=Disguise):
    """It lacks the attributes that hold pixels, so whatever looks for them makes it real, in place.

    Another thread may do so at any moment. So code reads the trace once, with `trace_of`.
    """

    stands_for: type = PIL.Image.Image

    def __getattr__(self, name: str) -> Any:
        if name == "info":
            return vars(self).setdefault("info", _info_finder(self)())
        if name in image_objects.PIXEL_ATTRIBUTES:
            force(self, name)
        return object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in image_objects.PIXEL_ATTRIBUTES:
            force(self, name)
        object.__setattr__(self, name, value)

    @property
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __array_interface__(self) -> Any:
        """NumPy gets pixels that don't pass through Pillow, and that the image doesn't share. It stays lazy."""
        if (trace := trace_of(self)) is None:
            return self.__array_interface__
        note_forced("numpy.array")
        pixels = trace.pixels()
        if trace.origin.pixels is not None:  # The origin is kept, since it is read again. So this may well be too.
            kept = Trace.of_array(pixels, trace.mode)
            kept.origin.palette, kept.origin.sample = trace.origin.palette, trace.origin.sample
            with becoming_real:
                if trace_of(self):
                    vars(self)["_lazy_trace"] = kept
            pixels = pixels.copy()
        shape = pixels.shape if trace.mode == "RGB" else pixels.shape[:2]
        return {"version": 3, "typestr": "|u1", "shape": shape, "data": pixels.data.toreadonly()}

    def __eq__(self, other: object) -> bool:
        force(self, "__eq__")
        force(other, "__eq__")
        return self == other

    def __exit__(self, *_: object) -> None:
        """It holds no open file."""

    def __copy__(self) -> PIL.Image.Image:
        return self.copy()

    def __reduce_ex__(self, protocol: Any) -> Any:
        force(self, "pickle")
        return self.__reduce_ex__(protocol)

    @staticmethod
    def real_of(image: Any, trace: Trace, pixels: Bytes) -> PIL.Image.Image:
        """The real image that this lazy one becomes, given its pixels."""
        real = PIL.Image.frombytes(trace.mode, trace.size, pixels.data)
        if trace.mode == "P" and trace.origin.palette and (palette := trace.origin.palette()):
            real.putpalette(palette)
            real.load()
        real.info = image.info
        return real

    @staticmethod
    def derived_class(image: Any, mode: str) -> type["LazyImage"]:
        """The class of what a recorded call makes of ``image``, in this mode."""
        return LazyImage


def lazy_image(
    trace: Trace, find_info: FindInfo, kind: type[LazyImage] = LazyImage, may_stay: bool = False
) -> LazyImage:
    """A new lazy image. Unless it ``may_stay`` lazy, it is made real when its batch is complete."""
    image: LazyImage = image_objects.without_pixels(kind, trace.mode, trace.size)
    attributes = image.__dict__
    attributes["_lazy_trace"], attributes["_lazy_info"] = trace, find_info
    if not may_stay and (recording := current.get()):
        recording.images.append(weakref.ref(image))
    return image


def image_of(trace: Trace, find_info: FindInfo) -> PIL.Image.Image:
    """A lazy image or, if the installed Pillow allows none, a real one."""
    if image_objects.can_be_lazy():
        return lazy_image(trace, find_info)
    image = as_pil(trace.pixels())
    image.info = find_info()
    return image


def trace_of(image: Any) -> Trace | None:
    """None unless it is a lazy image."""
    return image.__dict__.get("_lazy_trace") if isinstance(image, LazyImage) else None


def _info_finder(image: PIL.Image.Image) -> FindInfo:
    attributes = image.__dict__
    find_info: FindInfo | None = attributes.get("_lazy_info")
    return find_info if find_info and "info" not in attributes else lambda: attributes["info"]


def _copied(info: Info) -> FindInfo:
    kept = {name: copy.copy(value) for name, value in info.items()}
    return kept.copy


def info_as_now(image: PIL.Image.Image) -> FindInfo:
    """Finds the ``info`` that an image has now, whatever is done to it later."""
    find_info = _info_finder(image)
    return _copied(find_info()) if "info" in image.__dict__ else find_info


@torch.compiler.disable  # type: ignore[untyped-decorator]  # torch.compile would turn the engine's NumPy into torch.
def force(image: Any, call: str) -> None:
    """Make it real now, if it is a lazy image. ``call`` is the name of what needs its pixels."""
    if trace := trace_of(image):
        note_forced(f"Image.{call}")
        fill(image, trace, trace.pixels())


def fill(image: Any, trace: Trace, pixels: Bytes) -> None:
    """Make a lazy image real, with a copy of these pixels."""
    if issubclass(kind := type(image), LazyImage):
        become(image, kind.real_of(image, trace, pixels))


def become(image: Any, real: PIL.Image.Image) -> None:
    """Turn a lazy image into ``real``, in place, unless another thread has been faster."""
    with becoming_real:
        if trace_of(image):
            attributes = image.__dict__
            attributes.update(vars(real))
            object.__setattr__(image, "__class__", type(real))
            for name in [name for name in attributes if name.startswith("_lazy_")]:
                del attributes[name]


def derive(image: Any, trace: Trace, call: str, find_info: FindInfo | None = None) -> PIL.Image.Image:
    """The result of a recorded call on ``image``. Without ``find_info``, it has a copy of that one's ``info``."""
    if find_info is None:
        find_info = info_as_now(image)
        if trace.mode != image.mode:
            find_info = _converted(find_info, image.mode, trace.mode)
    result = lazy_image(
        trace, find_info, getattr(type(image), "derived_class", LazyImage.derived_class)(image, trace.mode)
    )
    if recording := current.get():
        if trace is not image.__dict__.get("_lazy_trace"):
            recording.note_recorded(call)
    elif trace.origin.nbytes > _MOST_BYTES_A_PIXEL * trace.size[0] * trace.size[1]:
        force(result, call)
    return result


def _converted(find_info: FindInfo, old: str, new: str) -> FindInfo:
    """Converting puts a transparent colour in the new mode's terms."""

    def find_converted() -> Info:
        pixel = PIL.Image.new(old, (1, 1))
        pixel.info = find_info()
        return pixel.convert(new).info

    return find_converted


def _recording(record: Callable[..., Trace | None]) -> Callable[..., Any]:
    name, call = record.__name__, f"Image.{record.__name__}"

    def method(self: Any, *arguments: Any, **keywords: Any) -> Any:
        if before := self.__dict__.get("_lazy_trace"):
            try:
                trace = record(before, *arguments, **keywords)
            except (TypeError, ValueError, LookupError, OverflowError):  # Pillow has the last word on arguments.
                trace = None
            if trace is before or (trace and not is_left_to_pillow(trace.origin.size)):
                return derive(self, trace, call)
            force(self, name)
        return getattr(self, name)(*arguments, **keywords)

    return method


def _after(prepare: Callable[[Any, str], None], name: str) -> Callable[..., Any]:
    def method(self: Any, *arguments: Any, **keywords: Any) -> Any:
        prepare(self, name)
        return getattr(self, name)(*arguments, **keywords)

    return method


def make_real_first(kind: type, names: Iterable[str], prepare: Callable[[Any, str], None]) -> None:
    """Add methods of these names, which have ``prepare`` make the image real, and then call the real one."""
    for name in names:
        setattr(kind, name, _after(prepare, name))


def methods_of(real_class: type) -> set[str]:
    """The names of the class's own methods that may read pixels."""
    return {name for name, member in vars(real_class).items() if isinstance(member, FunctionType)} - _INHERITED


for _record in methods.METHODS:
    setattr(LazyImage, _record.__name__, _recording(_record))
make_real_first(LazyImage, methods_of(PIL.Image.Image) - vars(LazyImage).keys(), force)


def trace_of_any(image: PIL.Image.Image) -> Trace:
    """The trace of a lazy image, or that of a copy of a real one's pixels. It must be RGB or grey."""
    if trace := trace_of(image):
        return trace
    pixels = np.frombuffer(image.tobytes(), np.uint8).reshape(image.height, image.width, -1)
    return Trace.of_array(pixels, image.mode)
