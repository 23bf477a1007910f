"""Runs an example as a rank, noting each batch in ``<name>-<rank>.out``. The arguments are those of `run`."""

import hashlib
import os
import sys

import torch
from training_examples import run


def note(module, inputs):
    if isinstance(module, torch.nn.parallel.DistributedDataParallel):
        print("batch", hashlib.sha256(inputs[0].numpy().tobytes()).hexdigest())


if __name__ == "__main__":
    torch.nn.modules.module.register_module_forward_pre_hook(note)
    run(f"{sys.argv[1]}-{os.environ['RANK']}", int(sys.argv[2]), *sys.argv[3:])
