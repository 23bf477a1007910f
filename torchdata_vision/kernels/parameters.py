"""The numbers through which the planner speaks to the kernels.

One *pass* cuts a window out of an image, applies effects to it, and writes it out.
"""

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Integers = NDArray[np.int64]
Floats = NDArray[np.float64]
Singles = NDArray[np.float32]

# A window is float64 (WINDOW_FIELDS, samples, 2), the last axis being (rows, columns). On each axis:
#
#     source pixel FIRST + STEP * k, for k below LENGTH, is pixel k of the box;
#     FILTER resamples the box, whose true length is EXTENT, to RESIZED pixels;
#     the width is resampled before the height, unless EARLY is set for the rows;
#     output pixel x, for x below SIZE, is resampled pixel ORIGIN + DIRECTION * x;
#     outside LOW..HIGH - 1, that pixel is padding, made as BORDER says.
FIRST, STEP, LENGTH, EXTENT, RESIZED, FILTER, DETAIL, RADIUS, EARLY = range(9)
ORIGIN, DIRECTION, SIZE, LOW, HIGH, BORDER = range(9, 15)
WINDOW_FIELDS = 15

# Filters. LOOKUP reads source positions from a table, starting at DETAIL. GAUSSIAN has deviation DETAIL,
# reaches RADIUS pixels and reflects at the edges. ALIASED is bilinear without antialiasing. For it and
# those after it, a DETAIL of 1 rounds the weights to 16 bits, as torch does for uint8.
COPY, LOOKUP, GAUSSIAN, ALIASED, BILINEAR, BICUBIC, LANCZOS = range(7)

# Borders.
CONSTANT, EDGE, REFLECT, SYMMETRIC = range(4)

# An effect is float64 (EFFECT_FIELDS,): one of the codes below, then its arguments.
EFFECT_FIELDS = 10
NOTHING = 0
BRIGHTNESS = 1  # factor
CONTRAST = 2  # factor, three grey weights, what is added before grey is floored
SATURATION = 3  # as CONTRAST
HUE = 4  # turns, 1 to pass through 8-bit HSV as Pillow does
SHARPNESS = 5  # factor
POSTERIZE = 6  # bits
SOLARIZE = 7  # threshold
AUTOCONTRAST = 8
EQUALIZE = 9
WARP_NEAREST = 10  # Pillow's six affine coefficients, three fill levels
WARP_BILINEAR = 11  # as WARP_NEAREST

# Output layouts: uint8 HWC, uint8 CHW, float32 CHW, and the last written past the processor's caches.
INTERLEAVED, PLANAR, FLOAT, FLOAT_STREAMED = range(4)
