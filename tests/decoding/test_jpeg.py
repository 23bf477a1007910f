"""Our own JPEG decoder against Pillow, on sound files and on damaged ones."""

import contextlib
import functools
import io
import random
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import fuzzing
import numpy as np
import PIL.Image
import pytest
import simplejpeg

from torchdata_vision.decoding import jpeg

KINDS = "grey", "4:4:4", "4:2:2", "4:2:0"
ADOBE = b"\xff\xee\0\x0eAdobe\0\x64\0\0\0\0\1"
PHOTOSHOP = b"\xff\xed\0\x1ePhotoshop 3.0\08BIM\4\4\0\0\0\0\0\2ab"


def encode(height, width, kind="4:2:0", seed=0, noise=30, **options):
    rng = np.random.default_rng(seed)
    coarse = PIL.Image.fromarray(rng.integers(0, 256, (height // 9 + 2, width // 9 + 2, 3), np.uint8))
    pixels = np.asarray(coarse.resize((width, height))) + rng.normal(0, noise, (height, width, 3))
    image, file = PIL.Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), io.BytesIO()
    with mock.patch("PIL.ImageFile.MAXBLOCK", 1 << 20):  # With optimized codes, the whole file must fit.
        if kind in KINDS[1:]:
            image.save(file, "JPEG", subsampling=kind, **options)
        else:
            image.convert("L" if kind == "grey" else kind).save(file, "JPEG", **options)
    return file.getvalue()


@functools.cache
def varied(seed, largest):
    rng = random.Random(seed)
    options = {"quality": rng.choice([3, 30, 75, 90, 100]), "optimize": rng.random() < 0.5}
    options |= rng.choice([{}, {}, {"restart_marker_blocks": rng.choice([1, 2, 7, 20])}, {"restart_marker_rows": 1}])
    options |= rng.choice([{}, {}, {"comment": "a bird"}, {"icc_profile": bytes(20)}, {"extra": ADOBE + PHOTOSHOP}])
    size = rng.randint(1, largest[0]), rng.randint(5, largest[1])
    return encode(*size, rng.choice(KINDS), seed, rng.choice([0, 5, 30, 300]), **options)


def pillows(data, window=None, channels=3, shrink=1):
    with PIL.Image.open(io.BytesIO(data)) as image:
        image.draft(None, (image.width // shrink, image.height // shrink))
        pixels = np.atleast_3d(image.convert("RGB" if channels == 3 else "L"))
    top, left, height, width = window or (0, 0, *pixels.shape[:2])
    return pixels[top : top + height, left : left + width]


def ours(jobs):
    """Pixels or None for each (header, window, channels, shrink). The bytes between must stay as they are."""
    ends = np.cumsum([window[2] * window[3] * channels + 3 for _, window, channels, _ in jobs]).tolist()
    requests = [jpeg.Request(job[0], *job[1], job[2], to, job[3]) for job, to in zip(jobs, [0, *ends])]
    with fuzzing.guarded(ends[-1]) as out, mock.patch.object(jpeg.windows, "_SHORTEST_SPLIT", 0):
        accepted = jpeg.decode_windows(requests, out)
    assert all(out[end - 3 : end].tolist() == [fuzzing.GUARD] * 3 for end in ends)
    return [
        out[request.to : end - 3].reshape(request.height, request.width, -1) if done else None
        for request, end, done in zip(requests, ends, accepted)
    ]


def one(data, window=None):
    header = jpeg.read_header(data)
    return header and ours([(header, window or (0, 0, header.height, header.width), 3, 1)])[0]


def random_job(rng, header):
    size = header.height, header.width
    shrink = rng.choice([by for by in (1, 1, 1, 2, 4, 8) if header.can_shrink(by) and by <= min(size)])
    window = fuzzing.window(rng, *(min(-(-side // shrink), 600) for side in size))
    return header, window, rng.choice([3, 3, 1]), shrink


def random_jobs(rng, files):
    return [random_job(rng, jpeg.read_header(data)) for data in files]


def check(jobs):
    for (header, *wanted), pixels in zip(jobs, ours(jobs)):
        assert np.array_equal(pixels, pillows(header.data, *wanted)), (header[1:8], wanted)


@pytest.mark.parametrize("together", [1, 2, 3, 4, 50])
def test_windows_have_pillows_bytes(together):
    rng = random.Random(together)
    for _ in range(200 // together):
        check(random_jobs(rng, [varied(rng.randrange(150), (90, 600)) for _ in range(together)]))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("size", [(33, 35), (32, 48), (18, 17)])
@pytest.mark.parametrize("shrink", [1, 2, 4])
def test_every_edge_of_a_window_has_its_neighbours_chroma(kind, size, shrink):
    header = jpeg.read_header(encode(*size, kind, noise=100, quality=95))
    whole = pillows(header.data, shrink=shrink)
    size = whole.shape[:2]
    rows, columns = ([(a, b - a) for b in range(side + 1) for a in range(b)] for side in size)
    windows = [(top, 0, height, size[1]) for top, height in rows] + [(0, x, size[0], width) for x, width in columns]
    for (top, left, height, width), pixels in zip(windows, ours([(header, window, 3, shrink) for window in windows])):
        assert np.array_equal(pixels, whole[top : top + height, left : left + width])


@pytest.mark.parametrize("size", [(2, 65500), (65500, 5)])
def test_the_longest_sides(size):
    data = encode(*size)
    assert np.array_equal(one(data), pillows(data))


@pytest.mark.parametrize("kind", KINDS)
def test_a_lone_file_is_shared_among_the_lanes(kind):
    with mock.patch.object(jpeg.lanes, "decode", wraps=jpeg.lanes.decode) as kernel:
        for seed in range(8):
            data = encode(300, 400, kind, seed, 10, quality=85, optimize=seed % 2)
            assert np.array_equal(one(data), pillows(data))
    assert np.median([call.args[0]["stored_units"] / call.args[0]["units"] for call in kernel.call_args_list]) > 0.9


def test_threads_decode_at_once():
    rng = random.Random(0)
    batches = [random_jobs(rng, [varied(seed, (90, 600)) for seed in range(40)]) for _ in range(8)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, batches))


UNUSUAL = {
    "progressive": lambda: encode(40, 40, progressive=True),
    "CMYK": lambda: encode(40, 40, "CMYK"),
    "RGB": lambda: encode(40, 40, "4:4:4", keep_rgb=True),
    "chroma too narrow to filter": lambda: encode(40, 4),
    "16-bit steps": lambda: encode(40, 40, qtables=[[300] * 64] * 2),
    "4:1:1": lambda: simplejpeg.encode_jpeg(pillows(encode(40, 40)).copy(), colorsubsampling="411"),
    "a resource that trips Pillow": lambda: encode(40, 40, extra=b"\xff\xed\0\x16" + PHOTOSHOP[4:24]),
    "junk between segments": lambda: encode(40, 40).replace(b"\xff\xdb", b"junk\xff\xdb", 1),
    "a restart out of order": lambda: encode(40, 40, restart_marker_rows=1).replace(b"\xff\xd1", b"\xff\xd2"),
    "bytes left over": lambda: encode(40, 40)[:-2] + b"more\xff\xd9",
    "blocks that overflow": lambda: encode(40, 40, noise=300, quality=100).replace(b"\1" * 64, b"\xff" * 64),
}


@pytest.mark.parametrize("name", UNUSUAL)
def test_unusual_files_are_declined(name):
    assert one(UNUSUAL[name]()) is None


def test_pillows_limit_on_pixels_is_left_to_pillow(monkeypatch):
    monkeypatch.setattr(PIL.Image, "MAX_IMAGE_PIXELS", 1600)
    assert jpeg.read_header(encode(40, 40))
    assert jpeg.read_header(encode(40, 41)) is None


@pytest.mark.parametrize("options", [{}, {"restart_marker_rows": 1}])
def test_a_cut_file_is_declined_whatever_the_window(options):
    data = encode(48, 24, **options)
    assert one(data + b"a trailer", (0, 0, 1, 1)) is not None
    for length in range(len(data)):
        assert one(data[:length], (0, 0, 1, 1)) is None
        assert one(data[:length].ljust(len(data), b"\0"), (0, 0, 1, 1)) is None


@pytest.mark.parametrize(
    "fields", [(0, 0, 9, 8, 3, 0), (0, -1, 4, 4, 3, 0), (0, 0, 0, 4, 3, 0), (0, 0, 8, 8, 3, 9), (0, 0, 8, 8, 2, 0)]
)
def test_a_window_outside_the_picture_or_the_memory_is_refused(fields):
    with pytest.raises(ValueError, match=r"lie in|fit in"):
        jpeg.decode_windows([jpeg.Request(jpeg.read_header(encode(8, 8)), *fields)], np.empty(200, np.uint8))


def fuzz_case(rng):
    """A damaged file, sometimes beside sound ones. What we accept, Pillow must read alike."""
    sound = varied(rng.randrange(3000), rng.choice([(24, 40)] * 7 + [(40, 150)] * 2 + [(200, 250)]))
    scan = rng.choice([0, jpeg.read_header(sound).scan])
    data = sound[:scan] + fuzzing.mutated(rng, sound[scan:])
    if (header := jpeg.read_header(data)) is None:
        return "header declined"
    job = random_job(rng, header)
    others = random_jobs(rng, [varied(rng.randrange(50), (24, 40)) for _ in range(rng.choice([0] * 9 + [1, 2, 4]))])
    pixels, *beside = ours([job, *others])
    for (other, *place), result in zip(others, beside):
        assert np.array_equal(result, pillows(other.data, *place))
    with warnings.catch_warnings(action="error"), contextlib.closing(PIL.Image.open(io.BytesIO(data))) as image:
        assert (image.format, image.height, image.width, len(image.mode)) == ("JPEG", *header[2:5])
        assert header.has_metadata or not image.getexif()
    if pixels is None:
        return "scan declined"
    assert np.array_equal(pixels, pillows(data, *job[1:]))
    try:
        simplejpeg.decode_jpeg(data)
    except ValueError as error:
        if "premature end" in str(error).lower():  # A data set raises for this, so a whole read must notice it.
            assert one(data) is None
            return "Pillow's pixels, and damage outside the window"
    return "Pillow's pixels"


def test_damaged_files_give_pillows_pixels_or_are_declined():
    outcomes = fuzzing.run(fuzz_case, 3000)
    assert min(outcomes[name] for name in ("header declined", "scan declined", "Pillow's pixels")) > 200
