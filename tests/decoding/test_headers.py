"""A header is a promise that Pillow opens and loads the file as described."""

import functools
import io
import random
import re
import struct
import warnings
import zlib

import fuzzing
import pytest
from fakes import png_chunk
from PIL import Image, JpegImagePlugin, PngImagePlugin

from torchdata_vision.decoding.headers import Header, has_late_metadata, is_modest, read_header

SIZE = 53, 37
CLASSES = {"JPEG": JpegImagePlugin.JpegImageFile, "PNG": PngImagePlugin.PngImageFile}
FRAME, PROGRESSIVE_FRAME, HUFFMAN, SCAN, QUANTIZATION = 0xC0, 0xC2, 0xC4, 0xDA, 0xDB


def assert_loads_as(header, data):
    with warnings.catch_warnings(action="error"), Image.open(io.BytesIO(data)) as image:
        assert (type(image), image.mode, image.size) == (CLASSES[header.format], header.mode, header.size)
        assert getattr(image, "n_frames", 1) == 1
        image.load()


def assert_both_refuse(data):
    assert read_header(data) is None
    with pytest.raises((OSError, SyntaxError, ValueError, TypeError)):
        Image.open(io.BytesIO(data)).load()


def saved(format, mode, size=SIZE, **options):
    image = Image.frombytes(mode, size, random.Random(0).randbytes(4 * size[0] * size[1]))
    if mode == "P":
        image.putpalette(bytes(range(256)) * 3)
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


# JPEG


def segment(marker, content):
    return struct.pack(">BBH", 0xFF, marker, len(content) + 2) + content


def exif(*entries, order="<"):
    """A segment with these (tag, type, count, value) entries. Offset 8 holds the fraction 72/1."""
    start = (b"II*\0" if order == "<" else b"MM\0*") + struct.pack(order + "IIIH", 16, 72, 1, len(entries))
    directory = b"".join(struct.pack(order + "HHII", *entry) for entry in entries)
    return segment(0xE1, b"Exif\0\0" + start + directory + bytes(4))


def pieces(data):
    """A sound JPEG, cut before each marker but the restarts."""
    return re.split(rb"(?=\xff[\xc0-\xcf\xd8-\xfe])", data)[1:]


def inserted(data, extra):
    return data[:2] + extra + data[2:]


def patched(data, marker, offset, replacement):
    """With other bytes at this offset in the content of the first such segment."""
    at = data.index(bytes([0xFF, marker])) + 4 + offset
    return data[:at] + replacement + data[at + len(replacement) :]


def scan_for_each_component():
    start, _, steps, frame, *codes, scan, end = pieces(saved("JPEG", "L"))
    frame = segment(FRAME, frame[4:9] + b"\3\1\x11\0\2\x11\0\3\x11\0")
    scans = [segment(SCAN, bytes([1, name, 0, 0, 63, 0])) + scan[10:] for name in (1, 2, 3)]
    return b"".join([start, steps, frame, *codes, *scans, end])


RESOLUTION = (0x11A, 5, 1, 8), (0x128, 4, 1, 2)
PHOTOSHOP = b"Photoshop 3.0\0" + b"8BIM\4\4\0\0\0\0\0\2ab"
BASELINE, PROGRESSIVE = saved("JPEG", "RGB"), saved("JPEG", "RGB", progressive=True)
COLOUR_JPEGS = {
    "baseline": BASELINE,
    "4:4:4": saved("JPEG", "RGB", subsampling=0, optimize=True),
    "4:2:2": saved("JPEG", "RGB", subsampling=1),
    "extended": saved("JPEG", "RGB", qtables=[[300] * 64]),
    "progressive": PROGRESSIVE,
    "restarts": saved("JPEG", "RGB", restart_marker_blocks=1),
    "progressive restarts": saved("JPEG", "RGB", progressive=True, restart_marker_rows=1),
    "a scan for each component": scan_for_each_component(),
    "Adobe": saved("JPEG", "RGB", keep_rgb=True),
    "profile and comment": saved("JPEG", "RGB", icc_profile=b"profile", comment="text"),
    "little-endian EXIF": inserted(BASELINE, exif(*RESOLUTION)),
    "big-endian EXIF": inserted(BASELINE, exif(*RESOLUTION, order=">")),
    "Photoshop": inserted(BASELINE, segment(0xED, PHOTOSHOP)),
    "fill bytes": BASELINE[:-2] + b"\xff\xff\xff\xd9",
    "bytes behind the end": PROGRESSIVE + b"\0\xff\xc0 anything",
}
GREY_JPEGS = {"grey": saved("JPEG", "L"), "progressive grey": saved("JPEG", "L", progressive=True)}
JPEGS = COLOUR_JPEGS | GREY_JPEGS
BAD_JPEGS = {
    "empty": b"",
    "cut": BASELINE[:-100],
    "no scan": b"".join(piece for piece in pieces(BASELINE) if piece[1] != SCAN),
    "no quantization": b"".join(piece for piece in pieces(BASELINE) if piece[1] != QUANTIZATION),
    "two frames": inserted(BASELINE, next(piece for piece in pieces(BASELINE) if piece[1] == FRAME)),
    "a scan too many": BASELINE[:-2] + b"".join(pieces(BASELINE)[-2:]),
    "unknown marker in the data": PROGRESSIVE[:-50] + b"\xff\x02" + PROGRESSIVE[-50:],
    "12 bits": patched(BASELINE, FRAME, 0, b"\x0c"),
    "too wide": patched(BASELINE, FRAME, 3, b"\xff\xfe"),
    "too many blocks in a unit": patched(BASELINE, FRAME, 7, b"\x44"),
    "fractional sampling": patched(BASELINE, FRAME, 7, b"\x31\0\2\x21"),
    "codes that don't fit": patched(BASELINE, HUFFMAN, 1, b"\1\0"),
    "DC size of 16": patched(BASELINE, HUFFMAN, 17, b"\x10"),
    "unknown component": patched(BASELINE, SCAN, 1, b"\x09"),
    "undefined table": patched(BASELINE, SCAN, 2, b"\x22"),
    "illegal band": patched(PROGRESSIVE, SCAN, 8, b"\5"),
    "short JFIF": inserted(BASELINE, segment(0xE0, b"JFIF\0\1")),
    "short Adobe": inserted(BASELINE, segment(0xEE, b"Adobe\0")),
    "short profile": inserted(BASELINE, segment(0xE2, b"ICC_PROFILE\0\1")),
    "short Photoshop": inserted(BASELINE, segment(0xED, PHOTOSHOP[:20])),
}


@pytest.mark.parametrize("name", JPEGS)
def test_ordinary_jpegs_get_a_header(name):
    header = read_header(JPEGS[name])
    assert header == Header("JPEG", "L" if name in GREY_JPEGS else "RGB", SIZE)
    assert_loads_as(header, JPEGS[name])


@pytest.mark.parametrize("name", BAD_JPEGS)
def test_jpegs_that_pillow_refuses_get_none(name):
    assert_both_refuse(BAD_JPEGS[name])


def test_a_resolution_that_can_trip_pillow_gets_none():
    assert read_header(inserted(BASELINE, exif((0x11A, 7, 1, 72), RESOLUTION[1]))) is None


def test_a_marker_is_found_at_any_offset():
    for padding in range(600):
        start = PROGRESSIVE[:-2] + bytes(padding)
        assert read_header(start + b"\xff\xd9" + bytes(300)) is not None
        assert read_header(start + b"\xff\x02" + bytes(300) + b"\xff\xd9") is None


def test_dc_differences_that_overflow_get_none():
    frame = segment(PROGRESSIVE_FRAME, struct.pack(">BHHB", 8, 2056, 2056, 1) + b"\1\x11\0")
    tables = segment(QUANTIZATION, b"\0" + b"\1" * 64) + segment(HUFFMAN, b"\0\1" + bytes(15) + b"\x0f")
    scan = segment(SCAN, b"\1\1\0\0\0\0") + b"\x7f\xfe" * 257**2  # Each block adds 32,766.
    assert_both_refuse(b"\xff\xd8" + frame + tables + scan + b"\xff\xd9")


# PNG


def chunks_of(data):
    at, chunks = 8, []
    while at < len(data):
        length, kind = struct.unpack_from(">I4s", data, at)
        chunks.append((kind, data[at + 8 : at + 8 + length]))
        at += 12 + length
    return chunks


def png(*chunks):
    return b"\x89PNG\r\n\x1a\n" + b"".join(png_chunk(*chunk) for chunk in chunks)


IHDR, IDAT, IEND = chunks_of(saved("PNG", "RGB"))
PALETTE_IHDR, PLTE, PALETTE_IDAT, _ = chunks_of(saved("PNG", "P"))
DEFLATED, BOMB = zlib.compress(b"text"), zlib.compress(bytes(PngImagePlugin.MAX_TEXT_CHUNK + 100))
METADATA = [
    (b"tEXt", b"name\0text"),
    (b"zTXt", b"name\0\0" + DEFLATED),
    (b"iTXt", b"name\0\0\0en\0Name\0text"),
    (b"iTXt", b"name\0\1\0en\0Name\0" + DEFLATED),
    (b"iCCP", b"name\0\0" + DEFLATED),
    (b"gAMA", bytes(4)),
    (b"cHRM", bytes(32)),
    (b"sRGB", bytes(1)),
    (b"pHYs", bytes(9)),
    (b"tRNS", bytes(6)),
    (b"eXIf", b"II*\0"),
    (b"prVt", b"anything"),
]
BAD_METADATA = [
    (b"zTXt", b"name\0\0" + BOMB),
    (b"iTXt", b"name\0\1\0\0\0" + BOMB),
    (b"iCCP", b"name\0\0" + BOMB),
    (b"zTXt", b"name\0\1" + DEFLATED),
    (b"tEXt", b"interlace\0yes"),
    (b"tEXt", b"bbox\0text"),
    (b"pHYs", bytes(8)),
    (b"tRNS", bytes(2)),
]
PNGS = {
    "colour": ("RGB", saved("PNG", "RGB")),
    "grey": ("L", saved("PNG", "L", transparency=3)),
    **{f"{bits}-bit palette": ("P", saved("PNG", "P", bits=bits, transparency=1)) for bits in (1, 2, 4, 8)},
    "in pieces": ("RGB", png(IHDR, (b"IDAT", IDAT[1][:1]), (b"IDAT", IDAT[1][1:]), (b"IDAT", b""), IEND)),
    "early metadata": ("RGB", png(IHDR, *METADATA, IDAT, IEND)),
    "late metadata": ("RGB", png(IHDR, IDAT, *METADATA, IEND)),
}
BAD_PNGS = {
    "cut": png(IHDR, IDAT, IEND)[:-100],
    "flipped bit": png(IHDR, IDAT, IEND).replace(IDAT[1][:3], IDAT[1][:2] + bytes([IDAT[1][2] | 6])),
    "no pixels": png(IHDR, IEND),
    "too few pixels": png(IHDR, (b"IDAT", zlib.compress(b"")), IEND),
    "not zlib": png(IHDR, (b"IDAT", b"\0" + IDAT[1]), IEND),
    "interrupted": png(IHDR, (b"IDAT", IDAT[1][:99]), METADATA[0], (b"IDAT", IDAT[1][99:]), IEND),
    "long palette": png(PALETTE_IHDR, (b"PLTE", bytes(771)), PALETTE_IDAT, IEND),
    "late bomb": png(IHDR, IDAT, BAD_METADATA[0], IEND),
}


@pytest.mark.parametrize("name", PNGS)
def test_ordinary_pngs_get_a_header(name):
    mode, data = PNGS[name]
    for whole in data, data + b"bytes behind the end":
        assert read_header(whole) == Header("PNG", mode, SIZE)
        assert_loads_as(read_header(whole), whole)
        assert has_late_metadata(whole) == (name == "late metadata")


@pytest.mark.parametrize("name", BAD_PNGS)
def test_pngs_that_pillow_refuses_get_none(name):
    assert_both_refuse(BAD_PNGS[name])


@pytest.mark.parametrize("chunk", BAD_METADATA, ids=range(len(BAD_METADATA)))
def test_metadata_that_pillow_may_refuse_gets_none(chunk):
    assert read_header(png(IHDR, chunk, IDAT, IEND)) is None


def test_a_doubtful_palette_gets_none():
    for chunks in [], [PLTE, (b"tRNS", bytes(257))], [PLTE, (b"tEXt", b"transparency\0text")]:
        assert read_header(png(PALETTE_IHDR, *chunks, PALETTE_IDAT, IEND)) is None


def test_the_limit_on_all_text_is_pillows(monkeypatch):
    monkeypatch.setattr(PngImagePlugin, "MAX_TEXT_MEMORY", 7)
    assert read_header(png(IHDR, IDAT, METADATA[0], IEND)) is not None
    assert_both_refuse(png(IHDR, IDAT, *METADATA[:2], IEND))


def test_the_best_compression_is_not_taken_for_too_few_pixels():
    Image.new("L", (2000, 2000)).save(file := io.BytesIO(), "PNG", compress_level=9)
    assert read_header(file.getvalue()) == Header("PNG", "L", (2000, 2000))


# Both


def test_other_kinds_of_image_get_none():
    frames = {"save_all": True, "append_images": [Image.new("RGB", SIZE)]}
    assert read_header(saved("MPO", "RGB", **frames)) is None
    assert read_header(saved("PNG", "RGB", **frames)) is None
    for kind in ("JPEG", "CMYK"), ("PNG", "RGBA"), ("PNG", "1"), ("PNG", "I;16"), ("BMP", "RGB"):
        assert read_header(saved(*kind)) is None


def test_no_cut_file_gets_a_header():
    for data in PROGRESSIVE, JPEGS["big-endian EXIF"], PNGS["1-bit palette"][1]:
        assert not any(read_header(data[:length]) for length in range(len(data)))


@pytest.mark.parametrize(("limit", "modest"), [(None, True), (53 * 37, True), (53 * 37 - 1, False), (0, False)])
def test_the_limit_on_pixels_is_pillows(monkeypatch, limit, modest):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", limit)
    assert is_modest(*SIZE) == bool(read_header(BASELINE)) == bool(read_header(PNGS["grey"][1])) == modest
    assert not is_modest(0, 5)


def test_a_jpeg_has_no_late_metadata():
    assert not has_late_metadata(BASELINE)


def nudged(rng, content):
    """With one byte changed and the length kept, which gets past more checks than most damage does."""
    if not content:
        return content
    at = rng.randrange(min(len(content), rng.choice([20, len(content)])))
    byte = rng.choice([content[at] + 1, content[at] - 1, content[at] ^ 1 << rng.randrange(8), rng.randrange(5) * 17])
    return content[:at] + bytes([byte & 255]) + content[at + 1 :]


def damaged(rng, content):
    return rng.choice([nudged, fuzzing.mutated])(rng, content)


def damaged_jpeg(rng):
    parts = pieces(rng.choice(list(JPEGS.values())))
    for _ in range(rng.choice([1, 1, 2, 3])):
        at = rng.randrange(1, len(parts))
        part = parts[at]
        match rng.randrange(8):
            case 0:
                parts[at] = fuzzing.mutated(rng, part)
            case 1:
                parts.insert(rng.randrange(1, len(parts)), parts.pop(at) if rng.random() < 0.5 else part)
            case 2:
                parts[at] = rng.choice([b"", part[:1] + bytes([rng.randrange(0xC0, 0x100)]) + part[2:]])
            case _ if len(part) >= 4:  # Damage a segment's content, and keep its length right.
                end = 2 + int.from_bytes(part[2:4])
                parts[at] = segment(part[1], damaged(rng, part[4:end])) + part[end:]
    return b"".join(parts)


def damaged_png(rng):
    """The checksums are mostly made right again. The stream stays sound, since no header vouches for it."""
    data = rng.choice(list(PNGS.values()))[1]
    if rng.random() < 0.1:
        return damaged(rng, data)
    chunks = chunks_of(data)
    for _ in range(rng.choice([1, 1, 2, 3])):
        at = rng.randrange(len(chunks))
        kind, content = chunks[at]
        match rng.randrange(6):
            case 0 | 1:
                chunks.insert(at, rng.choice([*METADATA, *BAD_METADATA[3:], PLTE, IHDR, IEND]))
            case _ if kind == b"IDAT":
                pass
            case 2:
                chunks.insert(rng.randrange(len(chunks)), chunks.pop(at))
            case 3:
                chunks[at] = rng.choice([nudged(rng, kind), rng.choice(METADATA)[0], b"PLTE", b"acTL"]), content
            case _:
                chunks[at] = kind, damaged(rng, content)
    result = png(*chunks)
    if result[12:29] != data[12:29] and read_header(result):
        return with_fitting_stream(chunks)
    return result


def with_fitting_stream(chunks):
    """Zeros are sound rows of any shape, interlaced or not, and Pillow ignores those that are left over."""
    width, height = struct.unpack_from(">II", chunks[0][1])
    stream = deflated_zeros(((3 * width + 8) * height).bit_length())
    return png(*((kind, stream if kind == b"IDAT" else content) for kind, content in chunks))


@functools.cache
def deflated_zeros(power):
    return zlib.compress(bytes(1 << power), 1)


def fuzz_case(rng):
    format, data = ("JPEG", damaged_jpeg(rng)) if rng.random() < 0.7 else ("PNG", damaged_png(rng))
    header = read_header(data)
    if header is None:
        return f"{format} refused"
    assert_loads_as(header, data)
    return f"{format} accepted"


def test_a_damaged_file_with_a_header_loads_as_described():
    outcomes = fuzzing.run(fuzz_case, 3000)
    assert len(outcomes) == 4 and min(outcomes.values()) > 150
