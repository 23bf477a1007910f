"""Runs an example that is written for torchrun as two forked ranks, which spares each of them importing torch."""

import hashlib
import os

import torch
from processes import FORK, PATIENCE
from training_examples import run
from training_support import CPU_AND_LOOPBACK, free_port


def note(module, inputs):
    if isinstance(module, torch.nn.parallel.DistributedDataParallel):
        print("batch", hashlib.sha256(inputs[0].numpy().tobytes()).hexdigest())


def as_rank(rank, port, name, *job):
    os.environ.update(CPU_AND_LOOPBACK, MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    torch.nn.modules.module.register_module_forward_pre_hook(note)
    run(f"{name}-{rank}", *job, start_method="fork")


def watch_two_ranks(*job):
    """Return the exit codes, and note each batch in ``<name>-<rank>.out``. The arguments are those of `run`."""
    port = free_port()
    ranks = [FORK.Process(target=as_rank, args=(rank, port, *job)) for rank in range(2)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join(PATIENCE)
        rank.terminate()
    return [rank.exitcode for rank in ranks]
