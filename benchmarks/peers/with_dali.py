"""DALI with every operator on the CPU, using its fused operators wherever a recipe allows."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from nvidia.dali import Pipeline, fn, types
from nvidia.dali.data_node import DataNode

from .job import STRIDES, Job


def read(paths: Sequence[str], labels: Sequence[int]) -> list[DataNode]:
    # Readers shuffled this way all take the same order, which keeps images and masks paired.
    return fn.readers.file(files=list(paths), labels=list(labels), shuffle_after_epoch=True)


def normalise(job: Job, images: DataNode, mirror: DataNode | int = 0) -> DataNode:
    mean, std = list(job.mean * 255), list(job.std * 255)
    return fn.crop_mirror_normalize(images, mean=mean, std=std, mirror=mirror, output_layout="CHW")


def uniform(low: float = 0.0, high: float = 1.0) -> DataNode:
    return fn.random.uniform(range=(low, high))


def resize_crop(job: Job) -> list[DataNode]:
    files, labels = read(job.paths, job.labels)
    # Cropping before resizing lets the decoder skip what the crop would discard.
    side = fn.reductions.min(fn.peek_image_shape(files)[:2]) * (224 / 256)
    images = fn.decoders.image_crop(files, crop_h=side, crop_w=side, crop_pos_x=uniform(), crop_pos_y=uniform())
    return [normalise(job, fn.resize(images, size=(224, 224)), fn.random.coin_flip()), labels]


def random_resized_crop(job: Job) -> list[DataNode]:
    files, labels = read(job.paths, job.labels)
    images = fn.decoders.image_random_crop(files, random_area=(0.08, 1.0), random_aspect_ratio=(3 / 4, 4 / 3))
    return [normalise(job, fn.resize(images, size=(224, 224)), fn.random.coin_flip()), labels]


def cifar(job: Job) -> list[DataNode]:
    classes = np.asarray(job.labels)

    def batches() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        order = np.random.permutation(job.samples)
        for stop in range(job.batch_size, job.samples + 1, job.batch_size):
            chosen = order[stop - job.batch_size : stop]
            yield job.data[chosen], classes[chosen]

    images, labels = fn.external_source(batches, num_outputs=2, cycle=True, layout=["HWC", ""])
    # One warp for the padded crop and the rotation costs much less than a slice and a rotation.
    shift = fn.transforms.translation(offset=fn.random.uniform(values=list(range(-4, 5)), shape=[2]))
    matrix = fn.transforms.rotation(shift, angle=uniform(-15, 15), center=(16, 16), reverse_order=True)
    images = fn.warp_affine(images, matrix, fill_value=0, interp_type=types.INTERP_NN)
    return [normalise(job, images, fn.random.coin_flip()), labels]


def cityscapes(job: Job) -> list[DataNode]:
    unused = [0] * job.samples
    images = fn.decoders.image(read(job.paths, unused)[0])
    masks = fn.decoders.image(read(job.masks, unused)[0], output_type=types.GRAY)
    # One warp flips, scales, pads and crops, so only the window that survives is computed.
    size = images.shape()[1::-1]
    side = 720 / uniform(0.5, 2.0)
    corner = (size - side) * fn.random.uniform(range=(0, 1), shape=[2])
    flip = fn.random.coin_flip()
    step = side / 720 * (1 - flip * np.float32([2, 0]))
    origin = corner + side * flip * np.float32([1, 0])

    def window(source: DataNode, stride: int, interpolation: types.DALIInterpType) -> DataNode:
        matrix = fn.transforms.translation(fn.transforms.scale(scale=step * stride), offset=origin)
        return fn.warp_affine(source, matrix, size=[720 // stride] * 2, fill_value=0, interp_type=interpolation)

    table = {"keys": list(range(256)), "values": job.train_ids.tolist(), "dtype": types.INT64}
    labels = [fn.lookup_table(window(masks, stride, types.INTERP_NN)[:, :, 0], **table) for stride in STRIDES]
    return [normalise(job, window(images, 1, types.INTERP_LINEAR)), *labels]


GRAPHS = {
    "resize-crop": resize_crop,
    "random-resized-crop": random_resized_crop,
    "cifar": cifar,
    "cityscapes": cityscapes,
}


class Loader:
    """Hands DALI's buffers to torch through DLPack, sparing the copy that its PyTorch iterator makes."""

    def __init__(self, job: Job) -> None:
        self.batches = job.samples // job.batch_size
        self.pipeline = Pipeline(job.batch_size, job.threads, device_id=None, exec_dynamic=True)
        with self.pipeline:
            self.pipeline.set_outputs(*GRAPHS[job.workload](job))
        self.pipeline.build()

    def __iter__(self) -> Iterator[list[torch.Tensor]]:
        for _ in range(self.batches):
            yield [torch.from_dlpack(output.as_tensor()) for output in self.pipeline.run()]


def build(job: Job) -> Loader:
    return Loader(job)
