"""Our PNG decoder gives Pillow's samples for any window, or declines."""

import io
import itertools
import random
import struct
import tracemalloc
import zlib

import fuzzing
import numpy as np
import pytest
import torch
from fakes import png_chunk
from PIL import Image, ImageOps, PngImagePlugin
from torchvision.transforms import v2

from torchdata_vision import ImageFiles, ListFileSegmentation
from torchdata_vision.decoding import png

COLOUR_TYPES = {"L": 0, "RGB": 2, "P": 3, "LA": 4, "RGBA": 6}
ANY_FILTER = range(5)
SMALL_STEPS = bytes([0, 0, 1, 255, 2, 254, 128, 0] * 32)  # Neighbours that are close make Paeth's ties common.


def rows_of(rng, mode, height, width, filters=ANY_FILTER):
    """Filtered rows. Any bytes will do, so no encoder's habits limit what is tried."""
    length, table = width * Image.getmodebands(mode), rng.choice([None, SMALL_STEPS])
    return b"".join(bytes([rng.choice(filters)]) + rng.randbytes(length).translate(table) for _ in range(height))


def chunks_of(mode, height, width, stream, cuts=()):
    header = b"IHDR", struct.pack(">IIBBxxx", width, height, 8, COLOUR_TYPES[mode])
    palette = [(b"PLTE", bytes(range(255, 0, -1)))] if mode == "P" else []
    parts = [(b"IDAT", stream[start:end]) for start, end in itertools.pairwise([0, *cuts, None])]
    return [header, *palette, *parts, (b"IEND", b"")]


def joined(chunks):
    return b"\x89PNG\r\n\x1a\n" + b"".join(png_chunk(*chunk) for chunk in chunks)


def file_of(mode, height, width, rows):
    return joined(chunks_of(mode, height, width, zlib.compress(rows, 1)))


def pillows(content):
    return np.atleast_3d(Image.open(io.BytesIO(content)))


def ours(content, shape, window=None):
    top, left, height, width = window or (0, 0, *shape[:2])
    with fuzzing.guarded(height, width, shape[2]) as out:
        taken = png.read_window(content, shape[:2], top, left, out)
    assert taken or (out == fuzzing.GUARD).all()
    return out if taken else None


def part(pixels, top, left, height, width):
    return pixels[top : top + height, left : left + width]


@pytest.mark.parametrize("mode", COLOUR_TYPES)
@pytest.mark.parametrize("filters", [[0], [1], [2], [3], [4], [2, 3, 4], ANY_FILTER], ids=str)
def test_every_filter_size_and_window(mode, filters):
    rng = random.Random(0)
    for height, width in (1, 1), (1, 70), (70, 1), (31, 15), (32, 16), (33, 17), (64, 33), (97, 211):
        content = file_of(mode, height, width, rows_of(rng, mode, height, width, filters))
        expected = pillows(content)
        corner = height - 1, width - 1, 1, 1
        for window in (0, 0, height, width), corner, *(fuzzing.window(rng, height, width) for _ in range(6)):
            assert np.array_equal(ours(content, expected.shape, window), part(expected, *window))


ROWS = rows_of(random.Random(0), "RGB", 40, 50)
STREAM = zlib.compress(ROWS)
HEADER, FIRST, SECOND, END = chunks_of("RGB", 40, 50, STREAM, [100])
TEXT = b"tEXt", b"Author\0nobody"
SOUND = joined([HEADER, FIRST, SECOND, END])
TAKEN = {
    "metadata on both sides": joined([HEADER, (b"gAMA", b"\0\1\0\0"), TEXT, FIRST, SECOND, TEXT, (b"abCd", b""), END]),
    "a colour key": joined([HEADER, (b"tRNS", bytes(6)), FIRST, SECOND, END]),
    "a suggested palette": joined([HEADER, (b"PLTE", bytes(6)), FIRST, SECOND, END]),
    "empty and tiny chunks": joined(chunks_of("RGB", 40, 50, STREAM, [0, 1, 1, 2, len(STREAM) - 2, len(STREAM)])),
    "bytes after the end": SOUND + b"more",
}
DECLINED = {
    "nothing": b"",
    "no pixels": joined([HEADER, END]),
    "no end": SOUND[:-12],
    "a cut end": SOUND[:-1],
    "a wrong CRC": SOUND[:-13] + bytes([SOUND[-13] ^ 1]) + SOUND[-12:],
    "a wrong Adler sum": joined(chunks_of("RGB", 40, 50, STREAM[:-1] + bytes([STREAM[-1] ^ 1]))),
    "a byte too few": file_of("RGB", 40, 50, ROWS[:-1]),
    "a byte too many": file_of("RGB", 40, 50, ROWS + b"\0"),
    "an unknown filter in the last row": file_of("RGB", 40, 50, ROWS[:-151] + b"\5" + ROWS[-150:]),
    "another size with as many bytes": file_of("RGB", 1, 2013, bytes(len(ROWS))),
    "other channels": file_of("RGBA", 40, 50, ROWS),
    "interlaced": joined([(b"IHDR", HEADER[1][:-1] + b"\1"), FIRST, SECOND, END]),
    "16 bits": joined([(b"IHDR", HEADER[1][:8] + b"\x10\2\0\0\0"), FIRST, SECOND, END]),
    "two headers": joined([HEADER, HEADER, FIRST, SECOND, END]),
    "pixels apart": joined([HEADER, FIRST, TEXT, SECOND, END]),
    "animated": joined([HEADER, (b"acTL", struct.pack(">II", 1, 0)), FIRST, SECOND, END]),
    "an unknown critical chunk": joined([HEADER, (b"CgBI", bytes(4)), FIRST, SECOND, END]),
}


@pytest.mark.parametrize("name", TAKEN)
def test_what_leaves_the_samples_alone_is_no_obstacle(name):
    assert np.array_equal(ours(TAKEN[name], (40, 50, 3)), pillows(TAKEN[name]))


@pytest.mark.parametrize("name", DECLINED)
def test_the_unusual_and_the_damaged_are_declined_whatever_the_window(name):
    assert ours(DECLINED[name], (40, 50, 3), (0, 0, 1, 1)) is None


def test_memory_is_bounded_by_both_the_header_and_the_file():
    many_zeros = joined(chunks_of("L", 8, 8, zlib.compress(bytes(20 << 20), 1)))
    large_claim = file_of("L", 9000, 9000, bytes(100))
    one_long_row = file_of("L", 1, 200_000, bytes(200_001))
    tracemalloc.start()
    try:
        for content, size in (many_zeros, (8, 8)), (large_claim, (9000, 9000)), (one_long_row, (1, 200_000)):
            assert ours(content, (*size, 1), (0, 0, 1, 1)) is None
        assert tracemalloc.get_traced_memory()[1] < 1e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("window", [(-1, 0, 2, 2), (0, -1, 2, 2), (39, 0, 2, 2), (0, 49, 2, 2)])
def test_a_window_past_an_edge_is_refused(window):
    with pytest.raises(ValueError, match=r"lie within \(40, 50\)"):
        ours(SOUND, (40, 50, 3), window)


CROP = v2.Compose([v2.CenterCrop((20, 30)), v2.PILToTensor()])


@pytest.fixture
def windows(monkeypatch):
    """The (height, width) of each window that our decoder has delivered."""
    delivered, real = [], png.read_window

    def read_window(*arguments):
        if taken := real(*arguments):
            delivered.append(arguments[-1].shape[:2])
        return taken

    monkeypatch.setattr(png, "read_window", read_window)
    return delivered


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("stored", COLOUR_TYPES)
def test_a_data_set_decodes_only_the_crop(tmp_path, windows, stored, mode):
    (path := tmp_path / "a.png").write_bytes(file_of(stored, 40, 50, rows_of(random.Random(0), stored, 40, 50)))
    expected = CROP(Image.open(path).convert(mode))
    assert torch.equal(ImageFiles([path], transform=CROP, image_mode=mode)[0][0], expected)
    assert windows == [(20, 30)]


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_a_palette_image_without_a_palette_is_pillows_to_read(tmp_path, mode):
    header, _, *rest = chunks_of("P", 40, 50, zlib.compress(rows_of(random.Random(0), "P", 40, 50)))
    (path := tmp_path / "a.png").write_bytes(joined([header, *rest]))
    assert np.array_equal(ImageFiles([path], image_mode=mode)[0][0], Image.open(path).convert(mode))


def test_an_orientation_in_text_turns_the_crop(tmp_path, windows):
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", '<x tiff:Orientation="6"/>')
    Image.open(io.BytesIO(SOUND)).save(path := tmp_path / "a.png", pnginfo=text)
    upright = ImageOps.exif_transpose(Image.open(path))
    assert upright.size == (40, 50)
    assert torch.equal(ImageFiles([path], transform=CROP, exif=True)[0][0], CROP(upright))
    assert windows == [(40, 50)]


@pytest.mark.parametrize("stored", ["L", "P"])
def test_masks_are_cropped_and_an_unknown_id_is_found_outside_the_crop(tmp_path, windows, stored):
    ids = np.random.default_rng(0).integers(0, 200, (41, 4), np.uint8).repeat([1, 26, 3, 21], 1)
    table = np.arange(255, 55, -1)
    Image.new("RGB", (51, 41)).save(tmp_path / "image.bmp")
    (pairs := tmp_path / "pairs.txt").write_text("image.bmp mask.png\n")

    def served(ids, **options):
        (tmp_path / "mask.png").write_bytes(file_of(stored, 41, 51, np.pad(ids, [(0, 0), (1, 0)])))
        return ListFileSegmentation(pairs, **options)[0][1]

    assert np.array_equal(served(ids, transforms=CROP), ids[10:30, 10:40]) and windows == [(20, 30)]
    assert np.array_equal(served(ids, label_map=table.tolist()), table[ids])
    for place in (0, 0), (3, 10), (40, 50):
        stray = ids.copy()
        stray[place] = 200
        with pytest.raises(ValueError, match="not in the table: 200"):
            served(stray, transforms=CROP, label_map=table.tolist())


def fuzz_case(rng):
    """Damage one layer of a file. The layers around it are made sound, or a checksum would stop nearly every case."""
    mode, height, width = rng.choice(list(COLOUR_TYPES)), rng.randint(1, rng.choice([6, 70])), rng.randint(1, 24)
    layer = rng.choice(["rows"] * 7 + ["stream", "header", "chunks", "file"])
    rows = rows_of(rng, mode, height, width, rng.choice([ANY_FILTER, [2, 3, 4]]))
    if layer == "rows":
        rows = fuzzing.mutated(rng, rows)
        if rng.random() < 0.8:  # Let the header agree, if only by luck.
            stride = 1 + width * Image.getmodebands(mode)
            height = max(1, len(rows) // stride)
            rows = rows[: height * stride]
    stream = zlib.compress(rows, rng.choice([0, 1, 6]))
    stream = fuzzing.mutated(rng, stream) if layer == "stream" else stream
    chunks = chunks_of(mode, height, width, stream, sorted(rng.choices(range(len(stream) + 1), k=rng.randrange(3))))
    if layer == "header":
        chunks[0] = b"IHDR", fuzzing.mutated(rng, chunks[0][1])
    elif layer == "chunks":
        at, (kind, body) = rng.randrange(len(chunks) + 1), rng.choice([*chunks, TEXT])
        kind = rng.choice([kind, b"fdAT", b"fcTL", b"DDAT", fuzzing.mutated(rng, kind)])
        chunks[at : at + rng.randrange(2)] = [(kind, body)] * rng.randrange(3)
    content = fuzzing.mutated(rng, joined(chunks)) if layer == "file" else joined(chunks)

    if (header := png.read_header(content)) and header.bare:
        with Image.open(io.BytesIO(content)) as image:
            assert (image.size[::-1], image.mode, image.info) == (header.size, header.mode, {})
    window = fuzzing.window(rng, height, width)
    pixels = ours(content, (height, width, Image.getmodebands(mode)), window)
    if pixels is not None:
        assert np.array_equal(pixels, part(pillows(content), *window))
    return f"{layer}, {'declined' if pixels is None else 'same'}"


def test_damaged_files_give_pillows_samples_or_are_declined():
    outcomes = fuzzing.run(fuzz_case, 4000)
    assert outcomes["rows, same"] > 1000 and sum(outcomes[each] for each in outcomes if "declined" in each) > 1000
