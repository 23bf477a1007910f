"""Exact repeats and resuming in one process, StatefulDataLoader, and Albumentations."""

import io
import itertools
import pickle
import random
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader
from torchvision import tv_tensors
from torchvision.transforms import v2
from training_support import COUNT, digests, photos, served, write_photos

from torchdata_vision import ImageArrays, ListFileSegmentation, ReproducibleSampler, make_loader
from torchdata_vision.transforms import Albumentations

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:'set_vital' is deprecated")
WORKERS = [{}, {"num_workers": 2}, {"num_workers": 1, "persistent_workers": True}]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("training"))


@pytest.fixture(scope="module")
def epochs(folder):
    loader = make_loader(photos(folder), 4, seed=0, num_workers=0)
    return [served(loader) for _ in range(3)]


def test_the_recipe_has_fused_steps_and_one_that_runs_as_written(folder):
    states = {line.split()[0].split("(")[0]: line for line in photos(folder).explain().splitlines()}
    assert states["RandomResizedCrop"].endswith("fused") and states["RandomHorizontalFlip"].endswith("fused")
    assert "as written" in states["speckle"]


def test_no_sample_repeats_across_epochs_or_seeds(folder, epochs):
    other_seed = make_loader(photos(folder), 4, seed=1, num_workers=0)
    runs = [*epochs, served(other_seed), served(other_seed)]
    assert all(sorted(index for index, _ in run) == list(range(COUNT)) for run in runs)
    assert len({digest for run in runs for _, digest in run}) == 5 * COUNT


@pytest.mark.parametrize("batch_size", [2, 5])
@pytest.mark.parametrize("workers", [0, 1, 2])
def test_pixels_depend_on_no_worker_count_batch_size_or_cache(folder, epochs, workers, batch_size):
    loader = make_loader(photos(folder, cache=batch_size == 2), batch_size, num_workers=workers)
    assert [served(loader) for _ in range(3)] == epochs


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_pixels_are_the_same_from_persistent_workers(folder, epochs, method):
    loader = make_loader(photos(folder), 3, num_workers=1, persistent_workers=True, multiprocessing_context=method)
    assert [served(loader) for _ in range(3)] == epochs


def test_pixels_do_not_depend_on_the_order_or_on_batching(folder, epochs):
    loader = make_loader(photos(folder), None, shuffle=False, num_workers=0)
    assert digests(zip(*loader)) == sorted(epochs[0])


def test_a_wrapper_that_passes_the_index_on_keeps_the_pixels(folder, epochs):
    class Wrapper:
        dataset = photos(folder)

        def __len__(self):
            return COUNT

        def __getitem__(self, index):
            return self.dataset[index]

    assert served(make_loader(Wrapper(), 4, num_workers=0)) == epochs[0]


def test_loading_puts_the_global_generators_back(folder):
    def states():
        return pickle.dumps((torch.get_rng_state().tolist(), np.random.get_state(), random.getstate()))

    before = states()
    assert len(served(make_loader(photos(folder), 4, num_workers=0))) == COUNT
    assert states() == before


def test_a_random_target_transform_repeats(folder):
    def labels(batch_size, workers):
        dataset = photos(folder, target_transform=lambda label: label + np.random.rand())
        return torch.cat([labels for _, labels in make_loader(dataset, batch_size, seed=0, num_workers=workers)])

    assert torch.equal(labels(4, 0), labels(3, 2))
    assert len(labels(4, 0).frac().unique()) == COUNT


def test_resuming_reads_nothing_that_it_skips(tmp_path, epochs):
    dataset = photos(write_photos(tmp_path))
    for index, _ in epochs[1][:8]:
        (tmp_path / "photos" / f"{index:02d}.jpg").unlink()
    loader = make_loader(dataset, 4, num_workers=1)
    loader.sampler.set_epoch(1, start=8)
    assert served(loader) == epochs[1][8:]


def stateful(folder, batch_size=3, place=None, **options):
    dataset = photos(folder)
    return StatefulDataLoader(
        dataset, batch_size, sampler=ReproducibleSampler(dataset, seed=0, **place or {}), **options
    )


def stored(state):
    file = io.BytesIO()
    torch.save(state, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@pytest.mark.parametrize("options", WORKERS, ids=str)
@pytest.mark.parametrize("batches", [0, 2, 5])
def test_a_stateful_loader_resumes_after_the_last_batch_delivered(folder, epochs, batches, options):
    loader = stateful(folder, **options)
    loader.sampler.set_epoch(1)
    seen = served(itertools.islice(iter(loader), batches))
    resumed = stateful(folder, **options)
    resumed.load_state_dict(stored(loader.state_dict()))
    assert [seen + served(resumed), served(resumed)] == epochs[1:]


@pytest.mark.parametrize("options", WORKERS, ids=str)
@pytest.mark.parametrize("sets_epoch", [False, True])
def test_a_stateful_loader_saved_between_epochs_takes_the_next(folder, epochs, sets_epoch, options):
    loader, resumed = stateful(folder, **options), stateful(folder, **options)
    served(loader)
    resumed.load_state_dict(stored(loader.state_dict()))
    if sets_epoch:
        resumed.sampler.set_epoch(1)
    assert [served(resumed), served(resumed)] == epochs[1:]


@pytest.mark.parametrize("options", WORKERS[:2], ids=str)
def test_a_stateful_loader_resumes_again_and_again_on_other_ranks(folder, epochs, options):
    state, consumed = None, 0
    for ranks, batch_size in (2, 2), (1, 3), (3, 1):
        for rank in range(ranks):
            loader = stateful(folder, batch_size, {"rank": rank, "num_replicas": ranks}, **options)
            if state:
                loader.load_state_dict(state)
            assert digests(next(iter(loader))) == epochs[0][consumed + rank :: ranks][:batch_size]
        state, consumed = stored(loader.state_dict()), consumed + ranks * batch_size


@pytest.fixture
def A():
    import albumentations  # Only now is its update check switched off.

    return albumentations


@pytest.fixture
def noise():
    return np.random.default_rng(0).integers(0, 256, (21, 34, 3), np.uint8)


@pytest.mark.parametrize("to_tensor", [False, True])
@pytest.mark.parametrize("convert", [Image.fromarray, v2.ToImage()], ids=["PIL", "tensor"])
def test_albumentations_gives_the_librarys_own_result(A, noise, convert, to_tensor):
    steps = [A.Resize(16, 25), A.HorizontalFlip(p=1), A.Normalize()]
    ids = noise[..., 0] % 19
    expected = A.Compose(steps)(image=noise, mask=ids)
    step = Albumentations(A.Compose(steps + [A.ToTensorV2()] * to_tensor))
    image, mask = step(convert(noise), tv_tensors.Mask(ids, dtype=torch.int64))
    assert (type(image), type(mask), mask.dtype) == (tv_tensors.Image, tv_tensors.Mask, torch.int64)
    assert np.array_equal(image.permute(1, 2, 0), expected["image"]) and np.array_equal(mask, expected["mask"])
    assert torch.equal(step(convert(noise)), image)


@pytest.mark.parametrize("largest", [255, 1000, 2**24 + 1])
def test_albumentations_keeps_wide_ids_a_negative_fill_and_grey_images(A, noise, largest):
    step = Albumentations(A.Compose([A.PadIfNeeded(25, 40, fill_mask=-1), A.Rotate((180, 180), p=1)]))
    image, mask = step(Image.fromarray(noise[..., 0]), tv_tensors.Mask(torch.full((21, 34), largest)))
    assert image.shape == (1, 25, 40)
    assert Counter(mask.flatten().tolist()) == {largest: 21 * 34, -1: 25 * 40 - 21 * 34}


def test_albumentations_leaves_its_input_alone(A, noise):
    def blank(pixels, **_):
        pixels[:] = 0
        return pixels

    image, mask = v2.ToImage()(noise.copy()), tv_tensors.Mask(torch.ones(21, 34))
    results = Albumentations(A.Compose([A.Lambda(image=blank, mask=blank)]))(image, mask)
    assert not any(result.any() for result in results)
    assert np.array_equal(image.permute(1, 2, 0), noise) and mask.all()


def test_albumentations_steps_draw_independently(A, noise):
    step = pickle.loads(pickle.dumps(Albumentations(A.Compose([A.HorizontalFlip(), A.VerticalFlip()]))))
    loader = make_loader(ImageArrays(np.stack([noise] * 200), transform=step), 50, num_workers=0)
    counts = Counter(digest for _, digest in served(loader))
    assert len(counts) == 4 and min(counts.values()) > 30


def test_albumentations_repeats_with_the_sampler_and_never_without(A, noise):
    step = Albumentations(A.Compose([A.RandomCrop(9, 9), A.GaussNoise(p=1)], seed=1))
    recipe = v2.Compose([v2.Resize(20), step, v2.ToDtype(torch.float32, scale=True)])
    dataset = ImageArrays(np.stack([noise] * 8), list(range(8)), recipe)
    assert dataset.explain().count("fused") == 2
    alone, parallel = (make_loader(dataset, 3 - workers, seed=0, num_workers=workers) for workers in (0, 2))
    runs = [served(alone), served(alone)]
    assert [served(parallel), served(parallel)] == runs
    runs += [served(DataLoader(dataset, 2, num_workers=2)) for _ in range(2)]
    assert len({digest for run in runs for _, digest in run}) == 4 * 8


@pytest.mark.parametrize("composed", [False, True])
def test_albumentations_moves_a_data_sets_image_and_mask_together(A, noise, tmp_path, composed):
    Image.fromarray(noise).save(tmp_path / "image.png")
    Image.fromarray(noise[..., 0]).save(tmp_path / "mask.png")
    (tmp_path / "pairs.list").write_text("image.png mask.png\n" * 6)
    step = Albumentations(A.Compose([A.RandomCrop(8, 8), A.D4()]))
    recipe = v2.Compose([v2.CenterCrop(19), step, v2.RandomHorizontalFlip()]) if composed else step
    ((images, masks),) = make_loader(ListFileSegmentation(tmp_path / "pairs.list", transforms=recipe), 6, num_workers=1)
    assert masks.dtype == torch.int64 and torch.equal(images[:, 0].long(), masks)
    assert len(masks.unique(dim=0)) == 6


def test_albumentations_refuses_what_it_would_get_wrong(A, noise):
    with pytest.raises(TypeError, match=r"compose is a list. Pass a Compose"):
        Albumentations([A.HorizontalFlip()])
    step = Albumentations(A.Compose([A.HorizontalFlip()]))
    image = Image.fromarray(noise)
    boxes = tv_tensors.BoundingBoxes([[0, 0, 2, 2]], format="XYXY", canvas_size=(21, 34))
    for inputs in (noise,), (image, torch.zeros(21, 34)), (image, boxes), (torch.zeros(2, 3, 4, 4),):
        with pytest.raises(TypeError, match="optionally followed by an"):
            step(*inputs)


def test_two_reads_of_one_index_give_two_views_that_repeat():
    pixels = np.random.default_rng(0).integers(0, 256, (4, 32, 32, 3), np.uint8)
    dataset = ImageArrays(pixels, transform=v2.Compose([v2.RandomResizedCrop(16), v2.PILToTensor()]))
    both = torch.utils.data.StackDataset(dataset, dataset)
    runs = [next(iter(make_loader(both, 4, seed=0, num_workers=workers))) for workers in (0, 1)]
    (first, _), (second, _) = runs[0]
    assert (first != second).flatten(1).any(1).all()
    assert torch.equal(runs[1][0][0], first) and torch.equal(runs[1][1][0], second)


def test_a_sampler_of_ones_own_may_come_with_shuffle_false():
    loader = make_loader(range(4), 4, sampler=[3, 1], shuffle=False, num_workers=0)
    assert [batch.tolist() for batch in loader] == [[3, 1]]
