"""CocoDetection, held to torchvision's, as wrapped for v2."""

import json
import pickle
import sys

import numpy as np
import PIL.Image
import pytest
import torch
import torchvision
from caching import counting_decodes, settle
from fakes import picture, png_chunk
from pycocotools import mask as codec
from torch.utils.data import ConcatDataset, DataLoader
from torchvision import tv_tensors
from torchvision.transforms import v2
from typer.testing import CliRunner

from torchdata_vision import CocoDetection, ReproducibleSampler, load_config
from torchdata_vision.cli.app import app
from torchdata_vision.lazy.images import trace_of
from torchdata_vision.lazy.tensors import view_of
from torchdata_vision.transforms import Albumentations

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")

HEIGHT, WIDTH = 230, 300  # Large enough to be worth recording.
TURNED, EMPTY, WITH_OBJECTS = 1, 4, [0, 1, 2, 3]
TO_FLOAT = v2.ToDtype(torch.float32, scale=True)
FLIP = v2.Compose([v2.RandomHorizontalFlip(), v2.RandomCrop(200), v2.ToImage(), TO_FLOAT])


def document():
    """Ids are out of order. There is a box outside its picture, whole-number boxes, and both kinds of crowd mask."""
    runs = {"size": [HEIGHT, WIDTH], "counts": [900, 4000, HEIGHT * WIDTH - 4900]}
    packed = codec.frPyObjects(runs, HEIGHT, WIDTH)
    polygons = [[20, 20, 120.5, 30, 60, 150], [200, 100, 250, 100, 250, 180]]
    objects = [
        (30, [20.5, 20.25, 100, 130], polygons),
        (10, [-15.5, 100, 400, 200], polygons[:1]),
        (10, [40, 30, 120.5, 90], runs),
        (20, [50, 40, 150, 120], packed | {"counts": packed["counts"].decode()}),
        (40, [100.0, 60.0, 90.0, 110.0], polygons),
    ]
    return {
        "images": [
            {"id": at, "file_name": f"{at}.jpg", "width": WIDTH, "height": HEIGHT} for at in (30, 10, 50, 20, 40)
        ],
        "categories": [{"id": 1, "name": "auk"}, {"id": 7, "name": "gull"}],
        "annotations": [
            {"id": at, "image_id": owner, "bbox": box, "segmentation": outline}
            | {"category_id": 1 + at % 2 * 6, "area": 9.5, "iscrowd": int(isinstance(outline, dict))}
            for at, (owner, box, outline) in enumerate(objects)
        ],
    }


def write(root):
    rng = np.random.default_rng(0)
    for at in range(5):
        exif = PIL.Image.Exif()
        exif[0x0112] = 6 if at == TURNED else 1
        picture(rng, HEIGHT, WIDTH).save(root / f"{at + 1}0.jpg", exif=exif)
    (root / "instances.json").write_text(json.dumps(document()))
    return root, root / "instances.json"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write(tmp_path_factory.mktemp("coco"))


def stock(files, target_keys=None, **transforms):
    dataset = torchvision.datasets.CocoDetection(*files, **transforms)
    return torchvision.datasets.wrap_dataset_for_transforms_v2(dataset, target_keys)


def as_tuples(samples):
    return tuple(zip(*samples))


def batch_of(dataset, indices=WITH_OBJECTS, collate_fn=as_tuples, seed=0):
    torch.manual_seed(seed)
    return next(iter(DataLoader(dataset, batch_sampler=[indices], collate_fn=collate_fn)))


def assert_same(ours, theirs, tolerance=1e-6):
    """Only images have the tolerance."""
    assert type(ours) is type(theirs)
    if isinstance(ours, dict):
        assert ours.keys() == theirs.keys()
        assert_same([ours[key] for key in ours], [theirs[key] for key in ours], 0)
    elif isinstance(ours, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair, tolerance)
    elif isinstance(ours, torch.Tensor):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance)
        assert not isinstance(ours, tv_tensors.BoundingBoxes) or vars(ours) == vars(theirs)
    elif isinstance(ours, PIL.Image.Image):
        assert (ours.mode, ours.size, ours.tobytes()) == (theirs.mode, theirs.size, theirs.tobytes())
    else:
        assert ours == theirs


@pytest.mark.parametrize("keys", [None, "all", ["masks"], {"boxes", "iscrowd"}])
def test_samples_are_torchvisions(files, keys):
    ours, theirs = CocoDetection(*files, target_keys=keys), stock(files, keys)
    assert_same(list(ours), [theirs[at] for at in range(5)])
    assert ours[EMPTY][1] == {"image_id": 50} and ours.ids == theirs.ids


RECIPES = {
    "flip": [v2.RandomHorizontalFlip()],
    "multiscale": [v2.RandomShortestSize([240, 280], 400), v2.RandomHorizontalFlip()],
    "ssdlite": [v2.RandomIoUCrop(), v2.RandomHorizontalFlip(), v2.SanitizeBoundingBoxes()],
    "zoom": [v2.RandomZoomOut(side_range=(1, 1.5), p=1), v2.RandomIoUCrop(), v2.SanitizeBoundingBoxes()],
}


@pytest.mark.parametrize("first", [False, True], ids=["ToImage last", "ToImage first"])
@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_is_recorded_up_to_the_collate_fn_and_gives_torchvisions_batch(files, name, first):
    steps = [v2.ToImage(), *RECIPES[name]] if first else [*RECIPES[name], v2.ToImage()]
    recipe, keys = v2.Compose([*steps, TO_FLOAT]), ["boxes", "labels", "masks"]

    def collate_fn(samples):
        assert all(view_of(image) for image, _ in samples) and decodes.value == 0
        return as_tuples(samples)

    with counting_decodes() as decodes:
        ours = batch_of(CocoDetection(*files, transforms=recipe, target_keys=keys), collate_fn=collate_fn)
    assert decodes.value == 4
    # A tensor's resize is within a level of torchvision's.
    tolerance = 1.01 / 255 if first and name == "multiscale" else 1e-6
    assert_same(ours, batch_of(stock(files, keys, transforms=recipe)), tolerance)


@pytest.mark.parametrize("options", [{"fuse": False}, {"threads": 2}])
def test_separate_transforms_are_torchvisions(files, options):
    separate = {"transform": FLIP, "target_transform": len}
    assert_same(batch_of(CocoDetection(*files, **separate, **options)), batch_of(stock(files, **separate)))
    with pytest.raises(ValueError, match="Pass one kind"):
        CocoDetection(*files, FLIP, transforms=FLIP)


def test_the_cache_spares_decoding(files, tmp_path):
    for path in files[0].glob("*.jpg"):
        settle(path)
    dataset = CocoDetection(*files, transforms=FLIP, cache=tmp_path)
    dataset.prepare()
    with counting_decodes() as decodes:
        assert_same(batch_of(dataset), batch_of(stock(files, transforms=FLIP)))
    assert decodes.value == 0


def test_explain_names_what_is_recorded_and_what_needs_pixels(files):
    dataset, state = CocoDetection(*files, transforms=FLIP), torch.get_rng_state()
    text = dataset.explain()
    assert "Recorded" in text and "Crop" in text and "needs pixels" not in text
    assert torch.equal(state, torch.get_rng_state())
    assert "needs pixels" in dataset.with_transform(lambda image, target: (np.array(image), target)).explain()


def test_subsets_copies_and_concatenations_keep_pictures_with_their_boxes(files):
    dataset, theirs = CocoDetection(*files), stock(files, transforms=FLIP)
    part = pickle.loads(pickle.dumps(dataset.subset([3, 0]).with_transform(FLIP)))
    assert part.ids == [40, 10] and dataset.transforms is None
    assert part.categories == {1: "auk", 7: "gull"} and part.coco.getAnnIds(40) == [4]
    assert_same(batch_of(part, [0, 1]), batch_of(theirs, [3, 0]))
    assert_same(batch_of(ConcatDataset([part, part]), [1, 2]), batch_of(theirs, [0, 3]))


def test_a_reproducible_sampler_gives_the_same_samples_whatever_the_batches_and_workers(files):
    dataset = CocoDetection(*files, transforms=FLIP)

    def epoch(batch_size, workers):
        sampler = ReproducibleSampler(dataset, seed=3)
        loader = DataLoader(dataset, batch_size, sampler=sampler, num_workers=workers, collate_fn=list)
        return [sample for batch in loader for sample in batch]

    assert_same(epoch(5, 0), epoch(2, 1))


def test_a_subclass_gets_lazy_images(files):
    class Own(CocoDetection):
        def __getitem__(self, index):
            image, target = super().__getitem__(index)
            assert trace_of(image) and target["image_id"] == self.ids[index]
            return FLIP(image, target)

    assert_same(batch_of(Own(*files)), batch_of(stock(files, transforms=FLIP)))


def test_dtype_and_layout_are_the_images_alone(files):
    options = {"dtype": torch.float16, "memory_format": torch.channels_last, "target_keys": ["boxes", "masks"]}
    (image, *_), (target, *_) = batch_of(CocoDetection(*files, transforms=FLIP, **options))
    assert (image.dtype, image.stride(0)) == (torch.float16, 1)
    assert (target["boxes"].dtype, target["masks"].dtype) == (torch.float32, torch.uint8)


@pytest.mark.parametrize("damage", ["missing", "cut"])
def test_a_bad_picture_is_named_or_replaced_with_its_target(files, tmp_path, damage):
    root, annotations = write(tmp_path)
    bad = root / "30.jpg"
    bad.unlink() if damage == "missing" else bad.write_bytes(bad.read_bytes()[:-900])
    dataset = CocoDetection(root, annotations, v2.ToImage())
    assert [fault.index for fault in dataset.verify()] == [2]
    with pytest.raises(OSError, match=r"Sample 2: .*30\.jpg"):
        batch_of(dataset)
    with pytest.warns(UserWarning, match="Another sample takes its place"):
        images, targets = batch_of(CocoDetection(root, annotations, v2.ToImage(), on_error="replace"))
    served = [target["image_id"] // 10 - 1 for target in targets]
    assert served[2] != 2 and served[:2] + served[3:] == [0, 1, 3]
    assert_same((images, targets), batch_of(stock(files, transform=v2.ToImage()), served))


def test_a_picture_that_fails_only_as_it_is_decoded_is_replaced_after_the_collate_fn_has_run(tmp_path):
    root, annotations = write(tmp_path)
    picture(np.random.default_rng(0), HEIGHT, WIDTH).save(bad := root / "30.jpg", "PNG")
    bad.write_bytes(bad.read_bytes()[:33] + png_chunk(b"IDAT", b"no pixels") + png_chunk(b"IEND", b""))
    dataset, calls = CocoDetection(root, annotations, v2.ToImage(), on_error="replace"), []
    with pytest.warns(UserWarning, match="Another sample takes its place"):
        images, targets = batch_of(dataset, collate_fn=lambda samples: calls.append(1) or as_tuples(samples))
    served = [target["image_id"] // 10 - 1 for target in targets]
    assert len(calls) > 1 and 2 not in served
    assert_same((images, targets), batch_of(stock((root, annotations), transform=v2.ToImage()), served))


def test_exif_is_for_annotations_that_were_drawn_upright(files, tmp_path):
    with pytest.raises(ValueError, match=r"annotated at 300×230.*Leave out exif=True"):
        CocoDetection(*files, exif=True)[TURNED]
    upright = document()
    upright["images"][3] |= {"width": HEIGHT, "height": WIDTH}
    (tmp_path / "upright.json").write_text(json.dumps(upright))
    image, target = CocoDetection(files[0], tmp_path / "upright.json", exif=True)[TURNED]
    assert image.size == (HEIGHT, WIDTH) and target["boxes"].canvas_size == (WIDTH, HEIGHT)


def with_object(**fields):
    edited = document()
    edited["annotations"][1] = {k: v for k, v in (edited["annotations"][1] | fields).items() if v is not None}
    return json.dumps(edited)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "There is no file"),
        ('{"images": [', "not valid JSON.*export it again"),
        ("[]", 'no list of "images"'),
        ('{"images": [{"id": 1}]}', r'images\[0\].*"file_name"'),
        (with_object(bbox=None), r'annotations\[1\] has no "bbox"'),
        (with_object(bbox=[1, 2, 3]), "Give four numbers"),
        (with_object(category_id="auk"), "Give a number"),
        (with_object(id=0), "repeats the id 0"),
        (with_object(segmentation=3), "Give polygons"),
        (with_object(segmentation=[]), "annotation 1 can't be drawn"),
    ],
    ids=range(10),
)
def test_bad_annotations_name_the_file(files, tmp_path, text, message):
    if text:
        (tmp_path / "bad.json").write_text(text)
    with pytest.raises((ValueError, FileNotFoundError), match=message) as caught:
        CocoDetection(files[0], tmp_path / "bad.json", target_keys="all")[0]
    assert "bad.json" in str(caught.value)


def test_only_masks_need_pycocotools(files, monkeypatch):
    monkeypatch.setitem(sys.modules, "pycocotools.mask", None)
    assert len(CocoDetection(*files)[0][1]["boxes"]) == 2
    with pytest.raises(ImportError, match=r"torchdata-vision\[coco\]"):
        CocoDetection(*files, target_keys=["masks"])
    with pytest.raises(ValueError, match="target_keys is"):
        CocoDetection(*files, target_keys=["box"])


def test_the_included_config_loads_batches(files, tmp_path):
    (tmp_path / "annotations").mkdir()
    for split in "train", "val":
        (tmp_path / f"{split}2017").symlink_to(files[0])
        (tmp_path / f"annotations/instances_{split}2017.json").symlink_to(files[1])
        images, targets = next(iter(load_config("coco", root=tmp_path).loader(split, num_workers=0, batch_size=5)))
        assert images[0].dtype == torch.float32
        assert sorted(target["image_id"] for target in targets) == [10, 20, 30, 40, 50]


def run(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_the_commands_take_an_annotation_file(files):
    assert run("check", files[1])["faults"] == []
    assert run("stats", files[1])["measured"] == 5
    timed = run("bench", files[1], "--split=val", "--workers=0", "--seconds=0.01", "--rounds=1", "--batch-size=2")
    assert min(timed["images_per_second"].values()) > 0


def test_preview_draws_boxes_where_the_recipe_puts_them(tmp_path):
    PIL.Image.new("RGB", (224, 224)).save(tmp_path / "black.png")
    box = {"id": 1, "image_id": 1, "bbox": [10, 20, 50, 60], "category_id": 0}
    content = {"images": [{"id": 1, "file_name": "black.png"}], "annotations": [box]}
    (tmp_path / "one.json").write_text(json.dumps(content))
    run("preview", tmp_path / "one.json", "--recipe", "RandomHorizontalFlip: 1", "--out", tmp_path / "sheet.png")
    sheet = np.asarray(PIL.Image.open(tmp_path / "sheet.png"))
    row = sheet[30 + 50].astype(int)
    red, black = np.flatnonzero(row[:, 0] - row[:, 1] > 200), np.flatnonzero(row.sum(1) == 0)
    assert (red[:4] - black[0]).tolist() == [10, 11, 59, 60]
    assert (red[4:] - (black[-1] - 223)).tolist() == [164, 165, 213, 214]


def test_an_albumentations_pipeline_moves_the_boxes_with_the_picture(files):
    albumentations = pytest.importorskip("albumentations")
    flip = albumentations.Compose([albumentations.HorizontalFlip(p=1)], albumentations.BboxParams("pascal_voc"))
    (image,), (target,) = batch_of(CocoDetection(*files, transforms=flip), [3])
    expected_image, expected = stock(files, transforms=v2.RandomHorizontalFlip(1))[3]
    assert np.array_equal(image, expected_image)
    assert_same(target["boxes"], expected["boxes"], 1e-3)
    assert_same(target["labels"], expected["labels"])


def test_albumentations_reads_the_real_labels_and_drops_only_what_belongs_to_a_dropped_box():
    A = pytest.importorskip("albumentations")
    holes = A.ConstrainedCoarseDropout(bbox_labels=[1], hole_height_range=(0.5, 0.5), hole_width_range=(0.5, 0.5), p=1)
    pipeline = Albumentations(A.Compose([holes, A.Crop(0, 0, 150, 150), A.Resize(60, 60)], A.BboxParams("pascal_voc")))
    boxes = [[10, 10, 90, 90], [149, 10, 200, 50], [200, 200, 280, 280]]
    target = {"labels": torch.tensor([1, 2, 3]), "area": torch.ones(3), "scale": torch.ones(3), "size": [3, 300, 300]}
    target["boxes"] = tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=(300, 300))
    image, target = pipeline(torch.full((3, 300, 300), 255, dtype=torch.uint8), target)
    assert image[:, 4:36, 4:36].min() == 0
    assert target["labels"].tolist() == [1, 2] and [len(target[key]) for key in ("area", "scale", "size")] == [2, 3, 3]
    assert target["boxes"][1].tolist() == pytest.approx([59.6, 4, 60, 20], abs=1e-3)
