"""Entries whose records were made without reading the files' headers, as the format allows."""

import contextlib
from unittest import mock

import numpy as np
import pytest
from caching import counting_decodes, dataset_of, decodes_in_a_right_epoch, settle, write_photos
from PIL import Image

from torchdata_vision import ImageFiles, ListFileSegmentation
from torchdata_vision.cache import store
from torchdata_vision.decoding import images, masks
from torchdata_vision.reading import cached

IDS = np.tri(8, 12, dtype=np.uint8)


@contextlib.contextmanager
def without_headers():
    """Records get neither an orientation nor a revision, and no file is refused for its alpha or its darkness."""
    sighting = cached.Sighting
    with (
        mock.patch.object(cached, "Sighting", lambda *fields: sighting(*fields[:3])),
        mock.patch.object(masks, "_alpha_adds_shapes", lambda _: False),
        mock.patch.object(images, "_DARK", 0),
    ):
        yield


def test_photographs_are_served_without_being_read(tmp_path):
    listing = write_photos(tmp_path / "photos")
    with without_headers():
        dataset_of(listing, tmp_path).prepare()
    with mock.patch.object(store, "content_record") as hashed:
        assert decodes_in_a_right_epoch(dataset_of(listing, tmp_path), dataset_of(listing)) == 0
    assert not hashed.called


def test_pairs_are_hashed_once_and_keep_their_entries_unless_they_are_refused(tmp_path):
    tags = Image.Exif()
    tags[0x0112] = 3
    Image.fromarray(IDS * 200).save(tmp_path / "plain.jpg")
    Image.fromarray(IDS * 200).save(tmp_path / "turned.jpg", exif=tags)
    Image.fromarray(IDS).save(tmp_path / "mask.png")
    Image.fromarray(np.dstack([IDS * 0, IDS])).save(tmp_path / "alpha.png")
    (listing := tmp_path / "pairs.txt").write_text("plain.jpg mask.png\nturned.jpg mask.png\nplain.jpg alpha.png\n")
    settle(listing)
    with without_headers():
        ListFileSegmentation(listing, cache=tmp_path, exif=True).prepare()
    for hashes in 2, 0:
        dataset = ListFileSegmentation(listing, cache=tmp_path)
        with mock.patch.object(store, "content_record", wraps=store.content_record) as hashed, counting_decodes() as n:
            assert np.array_equal(dataset[0][1], IDS)
        assert (hashed.call_count, n.value) == (hashes, 0)
        for index, message in (1, "may lie either way"), (2, "alpha"):
            with pytest.raises(ValueError, match=message):
                dataset[index]


def test_an_entry_of_a_refused_image_is_not_served(tmp_path):
    Image.fromarray(IDS.astype(np.uint16) * 999).save(path := tmp_path / "dark.png")
    settle(path)
    with without_headers():
        ImageFiles([path], cache=tmp_path).prepare()
    with pytest.raises(ValueError, match="nearly black"):
        ImageFiles([path], cache=tmp_path)[0]
