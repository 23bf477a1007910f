"""What ``explain()`` says of the cache and the decoders, from a sample of the files."""

import contextlib
from collections import Counter
from typing import NamedTuple

from ..cache.listing import summarise
from ..cache.store import Cache
from ..decoding.images import PictureFile
from ..ops.op import UnfitError
from ..reading import surveys
from ..reading.files import FilePixels
from ..reading.reader import WORTHWHILE_SHARE, is_slow_to_read
from .pipeline import Pipeline


class ReadingNotes(NamedTuple):
    lines: list[str]
    cache_note: str
    cache_folder: str


def reading_notes(pipeline: Pipeline, decoded: Cache | None, encoded: Cache | None) -> ReadingNotes:
    """For a pipeline that decodes files, given its caches of pixels and of files."""
    keeps_files = bool(encoded and not decoded)
    needed, shrunk, decoders = _survey(pipeline, keeps_files)
    lines = ["The cache keeps the files encoded. cache_form= chooses."] if keeps_files else []
    lines += [_decoder_note(decoders)] if decoders else []
    if pipeline.settings.reader.draft and pipeline.segment.headroom:
        lines += [f"draft=True: the decoder shrinks about {shrunk:.0%} of the images."]
    elif shrunk >= 0.1:
        lines += [
            f"draft=True would decode about {shrunk:.0%} of the images faster, at reduced size, with a small error."
        ]
    return ReadingNotes(
        lines, *_cache_note(decoded or encoded, needed, local=not is_slow_to_read(pipeline.table.images))
    )


def _amount(nbytes: float) -> str:
    return f"{nbytes / 1e9:,.1f} GB" if nbytes >= 1e9 else f"{nbytes / 1e6:,.1f} MB"


def _survey(pipeline: Pipeline, encoded: bool) -> tuple[float, float, Counter[str]]:
    """From a sample of the files: the bytes that a cache of all would take, the share that draft shrinks, decoders."""
    count, needed, shrunk, decoders = len(pipeline.table), 0.0, list[bool](), Counter[str]()
    for recipe in pipeline.settings.reader.recipes(pipeline.table, pipeline.segment):
        sizes = []
        for file in recipe.decoded.open(surveys.spread(count)):
            if isinstance(file, PictureFile):
                shrunk += [bool(FilePixels([file], pipeline.segment.headroom).shrinks[0] > 1)]
                decoders[file.decoder(int(recipe.decoded.pixels([file]).shrinks[0]))] += 1
                with contextlib.suppress(UnfitError):
                    sizes.append(recipe.entry_bytes(file)[encoded])
        needed += count * sum(sizes) / max(len(sizes), 1)
    return needed, sum(shrunk) / max(len(shrunk), 1), decoders


def _decoder_note(decoders: Counter[str]) -> str:
    shares = (
        f"{count / decoders.total():.0%} by {name if name == 'libraries' else f'our {name} decoder'}"
        for name, count in decoders.most_common()
    )
    return f"Files are read {', '.join(shares)}."


def _cache_note(folder: Cache | None, needed: float, local: bool) -> tuple[str, str]:
    if folder is None:
        return "No cache. With cache=True, decoding and the leading fixed steps are done once.", ""
    try:
        folder.try_writing()
        room = folder.room()
    except OSError as error:
        held = summarise(folder.path).entries
        return f"Cache: can't be written ({error.strerror}), so it stays at {held:,} files", str(folder.path)
    share = "all" if needed <= room else f"about {room / needed:.0%}"
    note = f"Cache: can hold {share} of the data (about {_amount(needed)}, limit {_amount(room)})"
    if local and room < WORTHWHILE_SHARE * needed:
        note += ", too little to speed up a shuffled epoch"
    return note, str(folder.path)
