"""A PIL image that records what is done to it, and becomes real when anything else is asked."""

import copy
import functools
import weakref
from collections.abc import Callable, Iterable
from contextvars import Context
from types import FunctionType
from typing import Any

import numpy as np
import PIL.Image
import torch

from .._compat import image_objects
from ..engine.values import as_pil
from ..kernels.parameters import Bytes
from . import methods
from .canvases import Canvas, Piece
from .disguise import Disguise
from .locking import becoming_real
from .recording import current, is_left_to_pillow, is_small, note_forced
from .trace import Trace

Info = dict[Any, Any]
FindInfo = Callable[[], Info]  # Gives a new dict each time. With a cache, it may be the only read of the file.

# These read no pixel, or only through methods that are recorded.
_INHERITED = {
    "getbands",
    "getexif",
    "getxmp",
    "rotate",
    "__enter__",
    "__init__",
    "__repr__",
    *image_objects.HARMLESS_METHODS,
}
_MOST_BYTES_A_PIXEL = 8  # Outside a batch, a lazy image holds no more than this. A real one takes four.


class LazyImage(PIL.Image.Image, metaclass=Disguise):
    """It lacks the attributes that hold pixels, so whatever looks for them makes it real, in place.

    Another thread may do so at any moment. So code reads the trace once, with `trace_of`.
    """

    stands_for: type = PIL.Image.Image

    def __getattr__(self, name: str) -> Any:
        if name == "info":
            return vars(self).setdefault("info", _info_finder(self)())
        if trace_of(self) and (name == image_objects.EXIF or (name == "palette" and self.mode != "P")):
            return None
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
        if self.__dict__.get("_lazy_canvas"):
            force(self, "numpy.array")
        if (trace := trace_of(self)) is None:
            return self.__array_interface__
        note_forced("numpy.array")
        note_loaded(self)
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

    def load(self) -> Any:
        """Most callers only want the file to be read, which it has been."""
        return _PixelAccess(self)

    def close(self) -> None:
        if trace_of(self):
            real = image_objects.closed(self.mode, self.size)
            real.info = self.info
            become(self, real)
        type(self).close(self)

    def paste(self, im: Any, box: Any = None, mask: Any = None) -> None:
        if (canvas := None if mask is not None else _with_piece(self, im, box)) is None:
            force(self, "paste")
            return type(self).paste(self, im, box, mask)
        note_loaded(im)
        return edit(self, canvas.trace(), "Image.paste", canvas)

    def thumbnail(self, *arguments: Any, **keywords: Any) -> None:
        wishes = _ThumbnailWishes(self)
        wishes.thumbnail(*arguments, **keywords)
        if wishes.resized is None:
            return
        if trace_of(self) and (trace := trace_of(wishes.resized)):
            return edit(self, trace, "Image.thumbnail")
        force(self, "thumbnail")
        self.im = wishes.resized.im
        return image_objects.set_size(self, wishes.resized.size)

    def __eq__(self, other: object) -> bool:
        force(self, "__eq__")
        force(other, "__eq__")
        return self == other

    def __exit__(self, *_: object) -> None:
        """It holds no open file."""

    def draft(self, mode: Any, size: Any) -> Any:
        """Only a JPEG file has one."""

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


class _PixelAccess:
    """What ``load()`` gives. The image becomes real when a pixel is read or written."""

    def __init__(self, image: PIL.Image.Image) -> None:
        self._image = image

    @functools.cached_property
    def _real(self) -> Any:
        force(self._image, "load")
        return self._image.load()

    def __getitem__(self, place: Any) -> Any:
        return self._real[place]

    def __setitem__(self, place: Any, colour: Any) -> None:
        self._real[place] = colour


class _ThumbnailWishes(PIL.Image.Image):
    """Pillow's own ``thumbnail`` runs on this, and so chooses the draft and the size for the lazy image."""

    def __init__(self, image: PIL.Image.Image) -> None:
        super().__init__()
        self._image = image
        self.resized: PIL.Image.Image | None = None
        image_objects.set_size(self, image.size)

    def draft(self, *arguments: Any) -> Any:
        result = self._image.draft(*arguments)
        image_objects.set_size(self, self._image.size)
        return result

    def resize(self, *arguments: Any, **keywords: Any) -> PIL.Image.Image:
        self.resized = self._image.resize(*arguments, **keywords)
        return PIL.Image.new("L", (1, 1))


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


def on_canvas(canvas: Canvas) -> LazyImage:
    """A new lazy image that shows the canvas."""
    image = lazy_image(canvas.trace(), dict)
    image.__dict__["_lazy_canvas"] = canvas
    return image


def _with_piece(image: PIL.Image.Image, source: Any, box: Any) -> Canvas | None:
    """What the image shows once a lazy image is pasted on it. None if Pillow must do that."""
    own, piece = trace_of(image), trace_of(source)
    if not (own and piece and current.get() and own.mode != "P") or is_left_to_pillow(piece.origin.size):
        return None
    piece, box = methods.convert(piece, own.mode), (0, 0) if box is None else box
    if not (piece and type(box) is tuple and len(box) in (2, 4) and methods.are_whole(*box)):
        return None
    placed = Piece(piece, int(box[0]), int(box[1]))
    canvas: Canvas = image.__dict__.get("_lazy_canvas") or Canvas.of(own)
    return canvas.with_piece(placed) if box == placed.box[: len(box)] else None


def note_loaded(image: Any) -> None:
    """Pillow would have decoded the image by now. A file then takes no ``draft``, and has all of its ``info``."""
    if issubclass(kind := type(image), LazyImage):
        kind.derived_class(image, image.mode)


def edit(image: Any, trace: Trace, call: str, canvas: Canvas | None = None) -> None:
    """Give a lazy image another trace, as a call does that works in place."""
    note_loaded(image)
    image.__dict__.update(_lazy_trace=trace, _lazy_canvas=canvas)
    image_objects.set_size(image, trace.size)
    if recording := current.get():
        recording.images.append(weakref.ref(image))
        recording.note_recorded(call)
    elif trace.origin.nbytes > _MOST_BYTES_A_PIXEL * trace.size[0] * trace.size[1]:
        force(image, call)


def image_of(trace: Trace, find_info: FindInfo) -> PIL.Image.Image:
    """A lazy image or, if the installed Pillow allows none, a real one."""
    if image_objects.can_be_lazy():
        return lazy_image(trace, find_info)
    image = as_pil(trace.pixels())
    image.info = find_info()
    return image


def trace_of(image: Any) -> Trace | None:
    """None unless it is a lazy image."""
    return image.__dict__.get("_lazy_trace") if issubclass(type(image), LazyImage) else None


def _info_finder(image: PIL.Image.Image) -> FindInfo:
    attributes = image.__dict__
    find_info: FindInfo | None = attributes.get("_lazy_info")
    return find_info if find_info and "info" not in attributes else lambda: attributes["info"]


def may_be_transparent(image: PIL.Image.Image) -> bool:
    """Whether its ``info`` names a transparent colour. An untouched JPEG's needn't be read to tell."""
    return not getattr(_info_finder(image), "is_of_a_jpeg", False) and image.info.get("transparency") is not None


def _copied(info: Info) -> FindInfo:
    kept = {name: copy.copy(value) for name, value in info.items()}
    return kept.copy


def info_as_now(image: PIL.Image.Image) -> FindInfo:
    """Finds the ``info`` that an image has now, once it is loaded, whatever is done to it later."""
    if "info" not in image.__dict__:
        return _info_finder(image)
    note_loaded(image)
    return _copied(image.info)


@torch.compiler.disable  # type: ignore[untyped-decorator]  # torch.compile would turn the engine's NumPy into torch.
def force(image: Any, call: str) -> None:
    """Make it real now, if it is a lazy image. ``call`` is the name of what needs its pixels."""
    if (trace := trace_of(image)) and (canvas := image.__dict__.get("_lazy_canvas")) and not canvas.pieces:
        blank = Context().run(canvas.blank)
        blank.info = image.info
        become(image, blank)
    elif trace:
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
            exif = attributes.get(image_objects.EXIF)
            attributes.update(vars(real) if exif is None else vars(real) | {image_objects.EXIF: exif})
            object.__setattr__(image, "__class__", type(real))
            for name in [name for name in attributes if name.startswith("_lazy_")]:
                del attributes[name]


def derive(image: Any, trace: Trace, call: str, find_info: FindInfo | None = None) -> PIL.Image.Image:
    """The result of a recorded call on ``image``. Without ``find_info``, it has a copy of that one's ``info``."""
    kind = getattr(type(image), "derived_class", LazyImage.derived_class)(image, trace.mode)
    if find_info is None and trace.mode != image.mode:
        find_info = info_after(functools.partial(_converted, trace.mode, _palette_finder(image)), image)
    elif find_info is None:
        find_info = info_as_now(image)
    result = lazy_image(trace, find_info, kind)
    if recording := current.get():
        if trace is not image.__dict__.get("_lazy_trace"):
            recording.note_recorded(call)
    elif trace.origin.nbytes > _MOST_BYTES_A_PIXEL * trace.size[0] * trace.size[1]:
        force(result, call)
    return result


def _palette_finder(image: Any) -> Callable[[], Any] | None:
    trace = trace_of(image)
    return trace.origin.palette if trace else image.getpalette


def info_after(call: Callable[[PIL.Image.Image], PIL.Image.Image], image: PIL.Image.Image) -> FindInfo:
    """Finds the ``info`` of ``call(image)``. Pillow works that out itself, on an image of one pixel."""
    mode, find_info = image.mode, info_as_now(image)

    def find_result() -> Info:
        pixel = PIL.Image.new(mode, (1, 1))
        pixel.info = find_info()
        return call(pixel).info

    return find_result


def _converted(mode: str, find_palette: Callable[[], Any] | None, pixel: PIL.Image.Image) -> PIL.Image.Image:
    """Converting puts a transparent colour in the new mode's terms."""
    if "transparency" in pixel.info and find_palette and (palette := find_palette()):
        pixel.putpalette(palette)
    return pixel.convert(mode)


def _trace_unless_served(image: Any) -> Trace | None:
    """An image that is used again in a later batch lies in a memo. It becomes real, and so is decoded no more."""
    trace: Trace | None = image.__dict__.get("_lazy_trace")
    if trace and trace.origin.was_served and trace.origin.decoded_as:
        fill(image, trace, trace.pixels())
        return None
    return trace


def _recording(record: Callable[..., Trace | None]) -> Callable[..., Any]:
    name, call = record.__name__, f"Image.{record.__name__}"

    def method(self: Any, *arguments: Any, **keywords: Any) -> Any:
        if before := _trace_unless_served(self):
            try:
                trace = record(before, *arguments, **keywords)
            except (TypeError, ValueError, LookupError, OverflowError):  # Pillow has the last word on arguments.
                trace = None
            if trace is before or (trace and not is_left_to_pillow(trace.origin.size)):
                return derive(self, trace, call)
            force(self, name)
        return getattr(type(self), name)(self, *arguments, **keywords)

    return method


def _after(prepare: Callable[[Any, str], None], name: str) -> Callable[..., Any]:
    def method(self: Any, *arguments: Any, **keywords: Any) -> Any:
        prepare(self, name)
        return getattr(type(self), name)(self, *arguments, **keywords)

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
    if trace := _trace_unless_served(image):
        if not trace.ops:
            note_loaded(image)
        return trace
    if (recording := current.get()) and not is_small(image.size):
        recording.has_large_pictures = True
    pixels = np.frombuffer(image.tobytes(), np.uint8).reshape(image.height, image.width, -1)
    return Trace.of_array(pixels, image.mode)
