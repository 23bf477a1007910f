"""Random lists of ops through `realize`, and through their references in Pillow and torchvision."""

import numpy as np
import pytest
import torch
from PIL import Image

from torchdata_vision.engine.outputs import Levels
from torchdata_vision.engine.realize import realize
from torchdata_vision.engine.source import MemoryPixels
from torchdata_vision.engine.values import Pictures, as_values
from torchdata_vision.kernels import parameters as p
from torchdata_vision.kernels.arena import Arena
from torchdata_vision.ops.effects import Blur, Channels, Effect, Mix
from torchdata_vision.ops.form import Fill, Form, ImageField
from torchdata_vision.ops.geometry import Crop, Flip, Pad, Padding, Reduce, Resampling, Resize, Transpose
from torchdata_vision.ops.library import LibraryCall
from torchdata_vision.ops.op import Op, OpList
from torchdata_vision.ops.tensors import Block, Convert, Erase, Paste

COUNT = 4
TENSOR_GREY = 0.2989, 0.587, 0.114, 0.0


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def crop(rng, sizes):
    size = rng.integers(np.minimum(sizes, 6), sizes + 1)
    return Crop(rng.integers(sizes - size + 1), size)


def pad(rng, sizes):
    border = pick(rng, p.CONSTANT, p.EDGE, p.REFLECT, p.SYMMETRIC)
    return Pad(*rng.integers(0, 5, (2, COUNT, 2)), Padding(border, tuple(rng.integers(256, size=3).tolist()), 9))


def resize(*resamplings):
    return lambda rng, sizes: Resize(rng.integers(6, 50, (COUNT, 2)), pick(rng, *resamplings))


def resize_a_box(rng, sizes):
    """Quarters of a pixel are exact in the float32 in which Pillow takes a box."""
    extent = rng.integers(4, 4 * sizes + 1)
    start = rng.integers(4 * sizes - extent + 1)
    return Resize(rng.integers(6, 50, (COUNT, 2)), pick(rng, *PILLOWS), extent=extent / 4, start=start / 4)


def reduce(rng, sizes):
    """It leaves six pixels a side, which mirrored margins need."""
    return Reduce(rng.integers(1, sizes // 6 + 1))


def effect(code, low=0, high=0, **settings):
    return lambda rng, sizes: Effect(code, rng.uniform(low, high, COUNT), **settings)


def whole_effect(code, low, high):
    return lambda rng, sizes: Effect(code, rng.integers(low, high + 1, COUNT))


def warp(code):
    def make(rng, sizes):
        matrix = [1, 0, 0, 0, 1, 0] + rng.uniform(-1, 1, (COUNT, 6)) * [0.3, 0.3, 4, 0.3, 0.3, 4]
        perspective = rng.uniform(-0.003, 0.003, (COUNT, 2)) * (code != p.WARP_ON_BLACK and rng.random() < 0.3)
        fill = rng.integers(256, size=(COUNT, 3)) * (code != p.WARP_ON_BLACK)
        return Effect(code, matrix=matrix, perspective=perspective, fill=fill)

    return make


def mix(rng, sizes):
    chains = OpList(sizes), OpList(sizes)
    for chain in chains:
        chain.add(Effect(p.SOLARIZE, rng.integers(256, size=COUNT)), rng.random(COUNT) < 0.7)
    return Mix(chains, rng.dirichlet([1] * 3, COUNT), rng.random(COUNT))


def roll(pixels, steps):
    return np.roll(pixels, steps, 1)


PILLOWS = [Resampling(kind, "mask:nearest", pillow=True) for kind in (p.BILINEAR, p.BICUBIC, p.LANCZOS)]
NEAREST = [Resampling(name, name) for name in ("pillow", "opencv", "tensor:nearest", "cropped-mask:nearest-exact")]
EXACT = [
    crop,
    pad,
    lambda rng, sizes: Flip(int(rng.integers(2))),
    resize(*PILLOWS),
    resize(*NEAREST),
    lambda rng, sizes: Transpose(),
    *(effect(code, 0, 2) for code in (p.BRIGHTNESS, p.CONTRAST, p.SATURATION, p.SHARPNESS)),
    effect(p.BOX_BLURS, 0.1, 4),
    effect(p.EQUALIZE),
    whole_effect(p.POSTERIZE, 1, 8),
    whole_effect(p.SOLARIZE, 0, 255),
    whole_effect(p.SOLARIZE_ADD, 0, 128),
    whole_effect(p.AUTOCONTRAST, p.AS_PILLOW, p.AS_V2_TENSOR),
    lambda rng, sizes: Effect(p.PERMUTE, order=rng.permuted([[0, 1, 2]] * COUNT, axis=1)),
    warp(p.WARP_NEAREST),
    lambda rng, sizes: LibraryCall("roll", roll, roll, rng.integers(5, size=(COUNT, 1)), sizes),
]
WITHOUT_MASKS = [resize_a_box, reduce]  # Only the recorder makes these.
# A later op could magnify their error, so these come last.
WITHIN_A_LEVEL = [
    resize(
        Resampling(p.BILINEAR, "pillow", short=True), Resampling(p.BILINEAR, "pillow"), Resampling(p.ALIASED, "pillow")
    ),
    *(effect(code, 0, 2, grey=TENSOR_GREY, quantised=False) for code in (p.BRIGHTNESS, p.CONTRAST, p.SATURATION)),
    effect(p.HUE, -0.5, 0.5),
    effect(p.HUE, -0.5, 0.5, grey=TENSOR_GREY, quantised=False),
    *map(warp, (p.WARP_BILINEAR, p.WARP_BICUBIC, p.WARP_ON_BLACK)),
    lambda rng, sizes: Blur(rng.uniform(0.3, 2, COUNT), rng.integers(1, 5, (COUNT, 2))),
    mix,
]


def pictures_and_ops(rng, makers=(*EXACT, *WITHOUT_MASKS)):
    pixels = [rng.integers(0, 256, (*rng.integers(6, 50, 2), 3), np.uint8) for _ in range(COUNT)]
    source = MemoryPixels(Arena.of(pixels))
    ops = source.new_ops()
    for _ in range(rng.integers(1, 6)):
        ops.add(pick(rng, *makers)(rng, ops.sizes), rng.random(COUNT) < 0.8)
    if rng.random() < 0.2:
        ops.add(Channels(tuple(rng.integers(3, size=3).tolist())))
    return pixels, source, ops


def levels(source, ops):
    out = Levels(ops.sizes, 3)
    assert not realize(source, ops, out)
    return [out.pictures.picture(sample) for sample in range(len(ops))]


def assert_as_the_references(pixels, source, ops, tolerance=0):
    for sample, made in enumerate(levels(source, ops)):
        expected = np.asarray(ops.reference(sample, Image.fromarray(pixels[sample])))
        assert made.shape == expected.shape, ops.of_sample(sample)
        assert np.abs(made.astype(int) - expected).max() <= tolerance, ops.of_sample(sample)


def test_random_lists_give_the_references_bytes():
    for seed in range(300):
        assert_as_the_references(*pictures_and_ops(np.random.default_rng(seed)))


@pytest.mark.parametrize("last", range(len(WITHIN_A_LEVEL)))
def test_ops_that_round_otherwise_are_within_a_level(last):
    for seed in range(10):
        pixels, source, ops = pictures_and_ops(rng := np.random.default_rng([last, seed]))
        ops.add(WITHIN_A_LEVEL[last](rng, ops.sizes), rng.random(COUNT) < 0.8)
        assert_as_the_references(pixels, source, ops, 1)


def test_a_masks_ops_move_its_ids_as_the_references_do():
    for seed in range(100):
        pixels, _, ops = pictures_and_ops(np.random.default_rng(seed), EXACT)
        ids, of_masks = [each[:, :, :1].copy() for each in pixels], ops.for_masks()
        for sample, made in enumerate(levels(MemoryPixels(Arena.of(ids)), of_masks)):
            assert np.array_equal(made[:, :, 0], of_masks.reference(sample, Image.fromarray(ids[sample][:, :, 0])))


def test_a_sample_has_the_same_bytes_alone_in_a_batch_and_merged_from_chains():
    for seed in range(100):
        _, source, ops = pictures_and_ops(np.random.default_rng(seed))
        together, merged = levels(source, ops), source.new_ops()
        merged.add_chains([[op for op in ops.of_sample(at) if type(op) is not Channels] for at in range(COUNT)])
        for op, _ in ops.ops:
            if type(op) is Channels:
                merged.add(op)
        alone = [levels(source.take([at]), ops.take([at]))[0] for at in range(COUNT)]
        assert all(map(np.array_equal, together * 2, levels(source, merged) + alone))


def test_conversions_and_what_is_written_over_them():
    for seed in range(40):
        pixels, source, ops = pictures_and_ops(rng := np.random.default_rng(seed))
        floats = ImageField(3, torch.Tensor, torch.float32, *map(tuple, rng.uniform(0.01, 0.1, (2, 3)).tolist()))
        units, box = pick(rng, floats, ImageField(3, torch.Tensor)), crop(rng, ops.sizes)
        value = Fill(pick(rng, (1.0, 2.0, 3.0), None if units.floating else (0.0,) * 3), units)
        blocks = np.array([Block(rng.integers(9, size=(3, *size), dtype=np.uint8)) for size in box.size])
        ops.add(conversion := Convert(Form(units)))
        erase = Erase(box.corner, box.size, value, rng.integers(99, size=COUNT))
        ops.add(pick(rng, erase, Paste(box.corner, box.size, units, blocks)), rng.random(COUNT) < 0.8)
        for sample, made in enumerate(as_values(Pictures(source, ops), conversion, source.info)):
            torch.testing.assert_close(made, ops.reference(sample, Image.fromarray(pixels[sample])))


def test_every_op_is_tried_here():
    rng, sizes = np.random.default_rng(0), np.full((COUNT, 2), 20)
    makers = EXACT + WITHOUT_MASKS + WITHIN_A_LEVEL
    tried = {type(make(rng, sizes)) for make in makers} | {Channels, Convert, Erase, Paste}
    assert {kind.__name__ for kind in tried} == {kind.__name__ for kind in Op.__subclasses__()}
