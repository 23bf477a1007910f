"""A PIL image that records what is done to it, and gets its pixels when anything else is asked."""

import copy
import weakref
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np
import PIL.Image

from ...kernels.parameters import Bytes
from . import operations
from .deferral import Disguise, current, is_left_to_pillow, note_forcing
from .pictures import Picture

Describe = Callable[[], dict[Any, Any]]

_ATTRIBUTES = frozenset(vars(PIL.Image.Image())) | {"im", "palette", "readonly"}
# These read no pixel, or only through methods that are recorded.
_INHERITED = {"getbands", "rotate", "__enter__", "__init__", "__repr__", "__eq__", "_copy_info", "_new"}


class LateInfo(PIL.Image.Image, metaclass=Disguise):
    """Real pixels whose ``info`` is found when it is asked for: with a cache, that is the only read of the file."""

    stands_for = PIL.Image.Image
    _describe: Describe

    def __getattr__(self, name: str) -> Any:
        if name != "info":
            raise AttributeError(f"'Image' object has no attribute {name!r}")
        self.info = self._describe()
        return self.info

    def settle(self) -> None:
        """Become a plain image."""
        self.info = self.info
        del self._describe
        self.__class__ = PIL.Image.Image  # type: ignore[assignment]

    def __eq__(self, other: object) -> bool:
        for image in self, other:
            if isinstance(image, LateInfo):
                image.settle()
        return self == other

    def __reduce_ex__(self, protocol: Any) -> Any:
        self.settle()
        return self.__reduce_ex__(protocol)


class PendingImage(LateInfo):
    """It lacks the attributes that hold pixels, so whatever looks for them makes it real, in place."""

    _picture: Picture

    def __getattr__(self, name: str) -> Any:
        if name == "info" or name not in _ATTRIBUTES:
            return super().__getattr__(name)
        self.force(name)
        return getattr(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "info" and name in _ATTRIBUTES:
            self.force(name)
        object.__setattr__(self, name, value)

    def force(self, why: str) -> None:
        note_forcing(f"Image.{why}")
        self.fill(self._picture.pixels())

    def fill(self, pixels: Bytes) -> None:
        picture, own = self._picture, vars(self)
        real = PIL.Image.frombytes(picture.mode, picture.size, pixels.data)
        if picture.mode == "P" and picture.origin.palette and (palette := picture.origin.palette()):
            real.putpalette(palette)
            real.load()
        own.update({name: value for name, value in vars(real).items() if name != "info"})
        del own["_picture"]
        self.__class__ = LateInfo  # type: ignore[assignment]

    def settle(self) -> None:
        self.force("settle")
        if isinstance(self, LateInfo):
            self.settle()

    def derive(self, picture: Picture, name: str) -> "PendingImage":
        """The result of a call, which has a copy of this image's ``info``."""
        own = vars(self)
        describe = own["_describe"] if "info" not in own else copy.deepcopy(own["info"]).copy
        if picture.mode != self.mode:
            describe = converted(describe, self.mode, picture.mode)
        if picture is not self._picture and (deferral := current.get()):
            deferral.record(name)
        return pending(picture, describe)

    @property
    def __array_interface__(self) -> dict[str, Any]:
        """NumPy gets the pixels without their passing through Pillow. They are kept, and the image stays pending."""
        note_forcing("numpy.array")
        vars(self)["_picture"] = kept = self._picture.kept()
        pixels = kept.origin.item
        shape = pixels.shape[: 3 if self.mode == "RGB" else 2]
        return {"version": 3, "typestr": "|u1", "shape": shape, "data": pixels.data.toreadonly()}

    def __exit__(self, *_: object) -> None:
        """It holds no open file."""

    def __copy__(self) -> PIL.Image.Image:
        return self.copy()


def converted(describe: Describe, old: str, new: str) -> Describe:
    """Converting puts a transparent colour in the new mode's terms."""

    def describe_converted() -> dict[Any, Any]:
        pixel = PIL.Image.new(old, (1, 1))
        pixel.info = describe()
        return pixel.convert(new).info

    return describe_converted


def pending(picture: Picture, describe: Describe, kind: type[PendingImage] = PendingImage) -> PendingImage:
    image = object.__new__(kind)
    vars(image).update(_picture=picture, _describe=describe, _mode=picture.mode, _size=picture.size)
    if deferral := current.get():
        deferral.images.append(weakref.ref(image))
    return image


def _recording(operation: Callable[..., Picture | None]) -> Callable[..., Any]:
    name = operation.__name__

    def method(self: Any, *arguments: Any, **keywords: Any) -> Any:
        if isinstance(self, PendingImage):  # It may have become real since the method was looked up.
            try:
                picture = operation(self._picture, *arguments, **keywords)
            except (TypeError, ValueError, LookupError, OverflowError):  # Pillow has the last word on arguments.
                picture = None
            if picture is self._picture or (picture and not is_left_to_pillow(picture.origin.size)):
                return self.derive(picture, f"Image.{name}")
            self.force(name)
        return getattr(self, name)(*arguments, **keywords)

    return method


def forcing(name: str, how: str = "force") -> Callable[..., Any]:
    def method(self: Any, *arguments: Any, **keywords: Any) -> Any:
        if isinstance(self, PendingImage):
            getattr(self, how)(name)
        return getattr(self, name)(*arguments, **keywords)

    return method


for _name, _member in vars(PIL.Image.Image).items():
    if isinstance(_member, FunctionType) and _name not in {*_INHERITED, *vars(PendingImage)}:
        setattr(PendingImage, _name, forcing(_name))
for _operation in operations.METHODS:
    setattr(PendingImage, _operation.__name__, _recording(_operation))


def pixels_of(image: PIL.Image.Image) -> Bytes:
    """A copy, which later edits to the image don't reach."""
    return np.frombuffer(bytearray(image.tobytes()), np.uint8).reshape(image.height, image.width, -1)
