"""What the tests of training share with the processes that they start."""

import hashlib
import os
import random
import socket
import subprocess
import sys

import numpy as np
import torch
from fakes import picture
from torchvision.transforms import v2

from torchdata_vision import ImageFiles

COUNT = 13
CPU_AND_LOOPBACK = {
    "OMP_NUM_THREADS": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "no_proxy": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
}


def write_photos(folder):
    rng = np.random.default_rng(0)
    (folder / "photos").mkdir()
    for index in range(COUNT):
        picture(rng, *rng.integers(40, 70, 2)).save(folder / "photos" / f"{index:02d}.jpg")
    return folder


def speckle(image):
    """A step without a kernel that shows a draw from each of the three global generators."""
    image = image.clone()
    image[0, :3, :3] = torch.randint(256, (3, 3))
    image[1, :3, :3] = torch.from_numpy(np.random.randint(256, size=(3, 3)))
    image[2, :3, :3] = torch.tensor(list(random.randbytes(9))).view(3, 3)
    return image


def photos(folder, **options):
    """Fused steps on both sides of one that runs as written. Each sample's label is its index."""
    before = v2.Resize(40), v2.RandomResizedCrop(64), v2.ColorJitter(0.4, 0.4, 0.4, 0.1), v2.PILToTensor()
    after = v2.RandomHorizontalFlip(), v2.ToDtype(torch.float32, scale=True)
    paths = sorted((folder / "photos").iterdir())
    return ImageFiles(paths, list(range(COUNT)), v2.Compose([*before, speckle, *after]), **options)


def digests(batch):
    """``[index, hash of the pixels]`` for each sample."""
    return [[int(label), hashlib.sha256(image.numpy().tobytes()).hexdigest()[:16]] for image, label in zip(*batch)]


def served(loader):
    return [sample for batch in loader for sample in digests(batch)]


def python(*arguments, cwd):
    """Run Python on the CPU, and return what it printed."""
    environment = os.environ | CPU_AND_LOOPBACK
    command = [sys.executable, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=cwd, env=environment, text=True, **pipes) as process:
        try:
            output, errors = process.communicate(timeout=600)
        finally:
            process.terminate()  # Not a kill: torchrun has to stop its ranks.
    assert process.returncode == 0, output + errors
    return output


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def torchrun(*arguments, cwd):
    addresses = "--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={free_port()}"
    return python("-m", "torch.distributed.run", "--nproc-per-node=2", *addresses, *arguments, cwd=cwd)
