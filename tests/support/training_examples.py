"""Runs examples for test_examples.py, each in a forked process, so that torch is imported once.

Their workers start from a forkserver.

The argument is JSON: a list of ``[name, step to be killed at or null, script, *arguments]``.
Each run's output goes to ``<name>.out``, and the exit codes are printed.
"""

import contextlib
import itertools
import json
import multiprocessing
import os
import runpy
import signal
import sys

import torch._dynamo  # noqa: F401  Every optimizer would import it.
from torch.optim.optimizer import register_optimizer_step_post_hook
from with_forkserver import start_server

import torchdata_vision.feeding.loader  # noqa: F401


def run(name, last_step, *command, start_method="forkserver"):
    steps = itertools.count(1)

    def kill_at_the_last_step(*_):
        if next(steps) == last_step:
            for process in [*(worker.pid for worker in multiprocessing.active_children()), os.getpid()]:
                os.kill(process, signal.SIGKILL)

    multiprocessing.set_start_method(start_method, force=True)  # A forked process defaults to forking.
    register_optimizer_step_post_hook(kill_at_the_last_step)
    sys.argv = list(command)
    with open(f"{name}.out", "w", buffering=1) as output, contextlib.redirect_stdout(output):
        runpy.run_path(command[0], run_name="__main__")


if __name__ == "__main__":
    codes, jobs = [], json.loads(sys.argv[1])
    start_server(*(script for _, _, script, *_ in jobs))
    for job in jobs:
        child = multiprocessing.get_context("fork").Process(target=run, args=job)
        child.start()
        child.join()
        codes.append(child.exitcode)
        if child.exitcode > 0:
            sys.exit(f"{job} failed")
    print(json.dumps(codes))
