"""The numbers through which the ops speak to the kernels.

One *pass* cuts a part out of an image, applies effects to it, and writes it out.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Integers = NDArray[np.int64]
Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Flags = NDArray[np.bool_]
Effects = NDArray[np.void]
Effect = Any  # One record of them, as a kernel sees it.

# A pass's geometry is float64 (WINDOW_FIELDS, samples, 2), the last axis being (rows, columns). On each axis:
#
#     source pixel FIRST + STEP * k, for k below LENGTH, is pixel k of the box;
#     FILTER resamples the part of the box that begins at START, and whose true length is EXTENT, to RESIZED pixels;
#     the width is resampled before the height, unless EARLY is set for the rows;
#     output pixel x, for x below SIZE, is resampled pixel ORIGIN + DIRECTION * x;
#     outside LOW..HIGH - 1, that pixel is padding, made as BORDER says.
FIRST, STEP, LENGTH, EXTENT, RESIZED, FILTER, DETAIL, RADIUS, EARLY, START = range(10)
ORIGIN, DIRECTION, SIZE, LOW, HIGH, BORDER = range(10, 16)
GEOMETRY_FIELDS = 16

# Filters. LOOKUP reads source positions from a table, starting at DETAIL. GAUSSIAN has deviation DETAIL,
# reaches RADIUS pixels and reflects at the edges. ALIASED is bilinear without antialiasing. For it and
# those after it, a DETAIL of 1 rounds the weights to 16 bits, as torch does for uint8.
COPY, LOOKUP, GAUSSIAN, ALIASED, BILINEAR, BICUBIC, LANCZOS = range(7)

# Borders.
CONSTANT, EDGE, REFLECT, SYMMETRIC = range(4)

# An effect is a code, and the fields that are named beside it. ``grey`` holds the weights of red, green and blue, and
# what is added before their sum is floored. ``matrix`` holds Pillow's affine coefficients, and ``perspective``
# its last two for a perspective.
EFFECT = np.dtype(
    [
        ("code", "i8"),
        ("amount", "f8"),
        ("grey", "f8", 4),
        ("matrix", "f8", 6),
        ("perspective", "f8", 2),
        ("fill", "u1", 3),
        ("order", "u1", 3),
        ("quantised", "?"),
    ],
    align=True,
)
NOTHING = 0
BRIGHTNESS = 1  # amount
CONTRAST = 2  # amount, grey
SATURATION = 3  # amount, grey
HUE = 4  # amount in turns; quantised, to pass through 8-bit HSV as Pillow does
PERMUTE = 5  # order, the plane of each new channel
SHARPNESS = 6  # amount
BOX_BLURS = 7  # amount, the radius of each of three boxes, below 128
POSTERIZE = 8  # amount in bits
SOLARIZE = 9  # amount, the threshold
SOLARIZE_ADD = 10  # amount from 0 to 128, added to the levels below 128
AUTOCONTRAST = 11  # amount, whose rounding to follow:
AS_PILLOW, AS_V1_TENSOR, AS_V2_TENSOR = range(3)
EQUALIZE = 12
WARP_NEAREST, WARP_BILINEAR, WARP_BICUBIC = 13, 14, 15  # matrix, perspective, fill
WARP_ON_BLACK = 16  # matrix. Bilinear as torch's grid_sample is: rounded, and blending the edge into black.
# These three make a weighted sum of the results of several chains of effects, which all start from one picture.
MIX_BEGIN = 17  # amount, the weight of that picture
MIX_ADD = 18  # amount, the weight of the chain that ends here
MIX_END = 19  # amount, the share of the sum in a blend with that picture

# Output layouts: uint8 HWC, uint8 CHW, float32 CHW, and the last written past the processor's caches.
INTERLEAVED, PLANAR, FLOAT, FLOAT_STREAMED = range(4)
