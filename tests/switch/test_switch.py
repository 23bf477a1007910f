"""``install()`` gives a script's own batches, by the fast path, and says so."""

import contextlib
import gc
import io
import multiprocessing.forkserver
import os
import random
import sys
import tarfile
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import PIL.Image
import pytest
import torch
from caching import counting_decodes
from calling import Calling
from PIL import ImageOps
from PIL.Image import open as open_by_name
from processes import in_child
from switch_support import COUNT, RECIPE, Pictures, Resumable, Stream, batches, fused, plain, served, write_pictures
from torch.utils.data import ChainDataset, DataLoader, IterableDataset
from torchdata.stateful_dataloader import StatefulDataLoader
from torchvision import transforms as v1
from torchvision.io import decode_image
from torchvision.transforms import v2

from torchdata_vision import ImageFiles, ReproducibleSampler, fuse_dataset, install
from torchdata_vision.lazy import checking
from torchdata_vision.ops.geometry import Flip
from torchdata_vision.switch import batches as switch_batches

pytestmark = pytest.mark.filterwarnings("ignore:.*(set_vital|worker processes)")
NORMALIZE = [0.5, 0.4, 0.3], [0.2, 0.3, 0.4]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_pictures(tmp_path_factory.mktemp("pictures"))


def assert_same_and_fused(run, pictures=COUNT, **options):
    expected = run()
    with install(quiet=True, **options) as switch, counting_decodes() as decodes:
        assert run() == expected
    assert (fused(switch.report()), decodes.value) == ((pictures, pictures), pictures), switch.report()


def stacking(samples):
    return {"pixels": torch.stack([pixels for pixels, _ in samples]), "labels": [label for _, label in samples]}


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("options", [{}, {"collate_fn": stacking}, {"collate_fn": list}, {"batch_size": None}])
@pytest.mark.parametrize("kind", [Pictures, Stream])
def test_loaders(folder, kind, options, workers):
    assert_same_and_fused(lambda: batches(kind(folder), num_workers=workers, shuffle=kind is Pictures, **options))


def test_pictures_that_the_collate_fn_opens(folder):
    def collate(paths):
        return torch.stack([RECIPE(PIL.Image.open(path)) for path in paths])

    assert_same_and_fused(lambda: batches(Pictures(folder).paths, collate_fn=collate))


def test_functions_imported_by_name(folder):
    paths = Pictures(folder).paths
    assert_same_and_fused(lambda: batches(Calling(paths, lambda path: RECIPE(open_by_name(path)))))
    assert_same_and_fused(lambda: batches(Calling(paths, lambda path: v2.CenterCrop(32)(decode_image(str(path))))))


def test_a_users_wrapper_around_open_is_called_and_stays(folder, monkeypatch):
    seen = []
    monkeypatch.setattr(PIL.Image, "open", wrapper := lambda path: seen.append(path) or open_by_name(path))
    assert_same_and_fused(lambda: batches(Pictures(folder)))
    assert (seen, PIL.Image.open) == (2 * Pictures(folder).paths, wrapper)


def test_a_loader_in_a_thread_leaves_other_threads_alone(folder):
    def open_elsewhere(image):
        assert "_lazy_trace" in vars(image)
        assert "_lazy_trace" not in vars(pool.submit(open_by_name, folder / "00.jpg").result())
        return RECIPE(image)

    expected = batches(Pictures(folder))
    with install(quiet=True) as switch, ThreadPoolExecutor(2) as pool:
        assert "_lazy_trace" not in vars(open_by_name(folder / "00.jpg"))
        assert pool.submit(batches, Pictures(folder, open_elsewhere)).result() == expected
    assert fused(switch.report()) == (COUNT, COUNT)


def test_workers_of_a_fork_server_that_lacks_the_switch(folder):
    multiprocessing.forkserver.ensure_running()
    with install(quiet=True) as switch:
        made = batches(Pictures(folder), num_workers=1, multiprocessing_context="forkserver")
    assert (made, fused(switch.report())) == (batches(Pictures(folder), num_workers=1), (COUNT, COUNT))


def test_persistent_workers_outlive_the_switch(folder):
    stock, loader = (DataLoader(Pictures(folder), 4, num_workers=1, persistent_workers=True) for _ in range(2))
    expected = [served(stock), served(stock)]
    with counting_decodes() as decodes:
        with install(quiet=True):
            first = served(loader)
        gc.collect()
        assert [first, served(loader)] == expected
    assert decodes.value == 2 * COUNT


def resumed(make, workers):
    """The batches of a loader that is stopped after one, and of another that takes over its state."""
    first, second = (StatefulDataLoader(make(), 4, num_workers=workers) for _ in range(2))
    begun = plain(next(iter(first)))
    second.load_state_dict(first.state_dict())
    return [begun, *served(second)]


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("make", [Resumable, lambda folder: Resumable(folder).pictures], ids=["iterable", "map"])
def test_a_stateful_loader_resumes(folder, make, workers):
    with install(quiet=True) as switch:
        made = resumed(lambda: make(folder), workers)
    assert made == batches(make(folder))
    count, opened = fused(switch.report())
    assert count == opened >= COUNT  # A worker reads ahead.


def test_webdataset(folder, tmp_path):
    import webdataset

    with tarfile.open(shard := tmp_path / "shard.tar", "w") as tar:
        for path in Pictures(folder).paths:
            tar.add(path, path.name)

    def run():
        samples = webdataset.WebDataset(str(shard), shardshuffle=False).decode("pil").shuffle(6, seed=1)
        return batches(samples.to_tuple("jpg").map_tuple(RECIPE).batched(4), None, num_workers=1)

    assert_same_and_fused(run)


def test_hugging_face_datasets(folder):
    import datasets

    table = datasets.Dataset.from_dict({"image": list(map(str, Pictures(folder).paths))})
    table = table.cast_column("image", datasets.Image())
    by_index = table.with_transform(lambda rows: {"pixels": list(map(RECIPE, rows["image"]))})
    stream = table.to_iterable_dataset().map(lambda row: {"image": RECIPE(row["image"])})
    assert_same_and_fused(lambda: batches(by_index))
    assert_same_and_fused(lambda: batches(stream))
    expected = batches(stream)
    fuse_dataset(stream).explain()  # Its shallow copies share its place.
    assert batches(stream) == expected


@pytest.mark.parametrize("workers", [0, 1])
def test_our_own_data_sets_under_the_switch(folder, workers):
    assert_same_and_fused(lambda: batches(fuse_dataset(Pictures(folder)), num_workers=workers))
    assert_same_and_fused(lambda: batches(fuse_dataset(Stream(folder)), num_workers=workers))
    own = ImageFiles(Pictures(folder).paths, transform=RECIPE)
    expected = batches(own, num_workers=workers)
    with install(quiet=True) as switch, counting_decodes() as decodes:
        assert batches(own, num_workers=workers) == expected
    assert decodes.value == COUNT
    assert "own data sets don't need it" in switch.report()


@pytest.mark.parametrize("batch_size", [None, 4])
def test_a_wrapped_fused_data_set_keeps_its_samplers_draws(folder, batch_size):
    dataset = Calling(fuse_dataset(Pictures(folder)), list)
    assert_same_and_fused(lambda: batches(dataset, batch_size, sampler=ReproducibleSampler(dataset, seed=1)))


def test_the_cache_spares_the_second_epoch_its_decoding(folder, tmp_path):
    expected = batches(Pictures(folder), num_workers=1)
    with install(cache=tmp_path, quiet=True), counting_decodes() as decodes:
        assert [batches(Pictures(folder), num_workers=1) for _ in range(2)] == [expected, expected]
    assert decodes.value == COUNT


class Wrapping(IterableDataset):
    def __init__(self, inner):
        self.inner = inner

    def __iter__(self):
        return ((pixels.flip(-1), label) for pixels, label in self.inner)


class Subclassed(Stream):
    def __iter__(self):
        return ((pixels, -label) for pixels, label in super().__iter__())


class OwnIterator(Resumable):
    def __iter__(self):
        return self

    def __next__(self):
        return next(super().__iter__())


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("outer", [lambda same: same, Wrapping, lambda inner: ChainDataset([inner])])
@pytest.mark.parametrize("kind", [Stream, Subclassed])
def test_fuse_dataset_of_an_iterable(folder, kind, outer, workers):
    with counting_decodes() as decodes:
        made = batches(outer(fuse_dataset(kind(folder))), num_workers=workers)
    assert (made, decodes.value) == (batches(outer(kind(folder)), num_workers=workers), COUNT)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("kind", [Resumable, OwnIterator])
def test_a_fused_iterable_resumes(folder, kind, workers):
    with counting_decodes() as decodes:
        assert resumed(lambda: fuse_dataset(kind(folder)), workers) == batches(kind(folder))
    assert decodes.value >= COUNT


def test_a_fused_iterable_has_a_length_only_if_its_own_has(folder):
    class Counted(Stream):
        def __len__(self):
            return COUNT

    assert len(DataLoader(fuse_dataset(Counted(folder)), 4)) == 3
    assert fuse_dataset(Stream(folder)) and not hasattr(fuse_dataset(Stream(folder)), "__len__")


def test_explaining_an_iterable_leaves_its_place_alone(folder):
    dataset = fuse_dataset(Resumable(folder))
    assert "Image.crop" in dataset.explain()
    assert batches(dataset) == batches(Resumable(folder))


@pytest.mark.parametrize("prepare", [lambda image: image, lambda image: image.resize((40, 40))], ids=["whole", "small"])
def test_images_that_are_kept_hold_no_more_memory_than_real_ones(folder, prepare):
    class Keeping(IterableDataset):
        def __iter__(self):
            for path in Pictures(folder).paths * 2:
                kept.append(prepare(PIL.Image.open(path).convert("RGB")))
                yield RECIPE(random.choice(kept))

    kept = []
    expected, real, kept = batches(Keeping()), kept, []
    with install(quiet=True), counting_decodes() as decodes:
        assert batches(Keeping()) == expected
        kept.clear()
        tracemalloc.start()  # It sees files' bytes and NumPy's arrays, but not the pixels of real images.
        batches(Keeping())
        gc.collect()
        held = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
    lazy_pixels = sum(image.width * image.height for image in kept if "_lazy_trace" in vars(image))
    assert held < 4 * lazy_pixels + 3000 * len(kept)
    assert decodes.value > 0
    assert plain(kept) == plain(real)


@pytest.mark.parametrize("kind", ["text", "small pictures"])
def test_batches_with_nothing_to_gain_go_to_the_stock_code(kind, monkeypatch):
    PIL.Image.new("RGB", (16, 16), "teal").save(file := io.BytesIO(), "PNG")
    read = len if kind == "text" else lambda data: np.array(PIL.Image.open(io.BytesIO(data)))
    dataset, recorded, record = Calling([file.getvalue()] * 160, read), [], switch_batches.record_batch
    monkeypatch.setattr(switch_batches, "record_batch", lambda *given: recorded.append(1) or record(*given))
    with install(quiet=True) as switch:
        made = batches(dataset)
    assert made == batches(dataset) and 8 < len(recorded) <= 10
    assert ("nothing to do" if kind == "text" else "batches had nothing to gain") in switch.report()


def test_the_report_says_how_to_call_a_conversion_that_was_imported_by_name(folder):
    by_name = v1.functional.to_tensor
    with install(quiet=True) as switch:
        batches(Pictures(folder, v1.Compose([v1.CenterCrop(32), by_name])))
        _, call, hint = switch.report().splitlines()
    assert call.startswith("  to_tensor in Pictures, at ") and hint.endswith("as in F.to_tensor(image).")


def test_the_first_line_and_the_report_come_once_and_name_the_users_line(folder, capfd):
    def sometimes_early(image):
        if image.width < 254:
            image.getpixel((0, 0))
        return RECIPE(image)

    with install(), install():
        batches(Pictures(folder, sometimes_early), num_workers=2)
    line = sometimes_early.__code__.co_firstlineno + 2
    assert capfd.readouterr().err.splitlines() == [
        "torchdata_vision: the switch is on, with no cache.",
        "torchdata_vision: 75% of the pictures were fused (9 of 12).",
        f"  Image.getpixel in sometimes_early, at {__file__}:{line}, needed pixels early (3×).",
    ]


def test_quiet(folder, capfd):
    assert_same_and_fused(lambda: batches(Pictures(folder), num_workers=1))
    assert capfd.readouterr() == ("", "")


def test_ranks_that_each_install_it_speak_once(folder, capfd, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    with install() as switch:
        batches(Pictures(folder))
    assert (capfd.readouterr().err, fused(switch.report())) == ("", (COUNT, COUNT))


def test_a_second_install_says_what_it_changes_and_its_block_restores_the_first(folder, capfd):
    with install(check=True) as outer:
        with install():
            pass
        batches(Pictures(folder))
    batches(Pictures(folder))
    assert fused(outer.report()) == (COUNT, COUNT)
    checks = ["checks every op" in line for line in capfd.readouterr().err.splitlines() if "is on" in line]
    assert checks == [True, False, True]


def everything_that_may_be_hooked():
    prefixes = "PIL", "torchvision.transforms", "torchvision.io", "torch.utils.data", "torch.utils.dlpack"
    modules = [torch, *(module for name, module in sys.modules.copy().items() if name.startswith(prefixes))]
    classes = {each for module in modules for each in vars(module).values() if issubclass(type(each), type)}
    tables = {owner: vars(owner) for owner in [*modules, *classes]}
    tables |= {"formats": PIL.Image.OPEN, "collation": torch.utils.data._utils.collate.default_collate_fn_map}
    found = {(owner, name): value for owner, table in tables.items() for name, value in table.items()}
    return found, dict(os.environ), dict(multiprocessing.current_process()._config)


def test_uninstall_puts_back_every_original(folder):
    batches(Pictures(folder))
    before, *settings = everything_that_may_be_hooked()
    first, _ = install(quiet=True), install(quiet=True)
    batches(Pictures(folder))
    first.uninstall()
    first.uninstall()
    batches(Pictures(folder))
    after, *settings_after = everything_that_may_be_hooked()
    assert [place for place, value in before.items() if after[place] is not value] == []
    assert settings_after == settings
    assert fused(first.report()) == (COUNT, COUNT)


CHECKED = {
    "jitter": [v1.RandomResizedCrop(32), v1.ColorJitter(0.4, 0.4, 0.4, 0.1), v1.RandomGrayscale(0.5), v1.ToTensor()],
    "erasing": [v1.Resize(48), v1.RandomCrop(40, 4), v1.ToTensor(), v1.Normalize(*NORMALIZE), v1.RandomErasing(1)],
    "policy": [v2.Resize((40, 40)), v2.RandAugment(4), v2.GaussianBlur(5), v2.ToImage(), v2.ToDtype(torch.float, True)],
    "tensors": [v2.ToImage(), v2.RandomResizedCrop(32), v2.ToDtype(torch.float, True), v2.Normalize(*NORMALIZE)],
    "pillow": [lambda image: image.rotate(9).convert("L").resize((40, 50)), v1.ToTensor(), lambda x: x * 2 - 1],
    "early": [lambda image: ImageOps.fit(image, (40, 50)), np.array],
    "half": [v1.Resize((40, 40)), v1.ToTensor(), v1.Normalize(*NORMALIZE), lambda x: x.half()],
}


@pytest.mark.parametrize("recipe", CHECKED)
def test_check_passes_and_changes_nothing(folder, recipe, monkeypatch):
    dataset, checked, require = Pictures(folder, v1.Compose(CHECKED[recipe])), set(), checking.StockChecker._require
    with install(quiet=True):
        expected = batches(dataset)
    monkeypatch.setattr(
        checking.StockChecker, "_require", lambda *given: checked.add(given[1].origin.name) or require(*given)
    )
    with install(check=True, quiet=True) as switch:
        assert batches(dataset) == expected
    assert checked >= set(map(str, dataset.paths))
    assert fused(switch.report()) == (0 if recipe == "early" else COUNT, COUNT)


def swallowing(image):
    with contextlib.suppress(Exception):
        np.array(ImageOps.mirror(image))
    return 0


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("transform", [v1.Compose([ImageOps.mirror, v1.CenterCrop(32), v1.ToTensor()]), swallowing])
def test_check_names_the_file_and_the_op_of_a_wrong_kernel(folder, transform, workers, monkeypatch):
    with install(check=True, quiet=True):
        batches(Pictures(folder, transform))
        monkeypatch.setattr(Flip, "fold", lambda *_: None)
        loading = iter(DataLoader(Pictures(folder, transform), COUNT, num_workers=workers))
        with pytest.raises(RuntimeError, match=r"00\.jpg: Flip.* differ from the stock library's"):
            next(loading)
        assert list(loading) == []  # This also ends the worker.


def losses_under(framework, folder, output):
    """Of one epoch's training."""
    losses = []

    class Model(torch.nn.Linear):
        def forward(self, pixels, labels):
            loss = (super().forward(pixels.flatten(1) / 255).squeeze(1) - labels).square().mean()
            losses.append(loss.item())
            return {"loss": loss}

    torch.manual_seed(0)
    model, loader = Model(3 * 32 * 32, 1), DataLoader(Pictures(folder), 4, shuffle=True, num_workers=1)
    if framework == "accelerate":
        import accelerate

        for batch in accelerate.Accelerator(cpu=True).prepare(loader):
            model(*batch)
    elif framework == "lightning":
        import lightning

        class Module(lightning.LightningModule):
            def training_step(self, batch):
                return model(*batch)

            def configure_optimizers(self):
                return torch.optim.SGD(model.parameters())

        quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
        lightning.Trainer(accelerator="cpu", max_epochs=1, **quiet).fit(Module(), loader)
    else:
        import transformers

        options = {"per_device_train_batch_size": 4, "num_train_epochs": 1, "save_strategy": "no", "use_cpu": True}
        rows = Calling(Pictures(folder), lambda sample: dict(zip(["pixels", "labels"], sample)))
        transformers.Trainer(model, transformers.TrainingArguments(output, **options), train_dataset=rows).train()
    assert len(losses) == 3
    return losses


@pytest.mark.parametrize("framework", ["accelerate", "lightning", "transformers"])
def test_frameworks_train_on_the_same_batches(folder, framework, tmp_path):
    pytest.importorskip(framework)
    in_child(assert_same_and_fused, lambda: losses_under(framework, folder, tmp_path))  # They keep global state.
