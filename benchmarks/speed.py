"""Images a second for each workload, beside torchvision and, on request, the peers."""

import argparse
import contextlib
import json
import platform
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

from torchdata_vision.machine import usable_cpus
from torchdata_vision.tools.timing import measure

from .contenders import Remote, is_installed, own_contenders
from .data import Data, add_data_argument
from .peers import PEERS
from .workloads import WORKLOADS


def run(name: str, data: Data, options: argparse.Namespace) -> dict[str, Any]:
    notes = dict.fromkeys(own_contenders(WORKLOADS[name]), "")
    for peer in [peer for peer in PEERS if options.peers and name in peer.workloads]:
        if is_installed(peer):
            notes[peer.name] = peer.differences(name)
        else:
            print(f"{peer.name} is skipped: {peer.package} is not installed.")
    WORKLOADS[name].build(data)  # Generates what is missing, once.
    with contextlib.ExitStack() as stack:
        remotes = {
            each: stack.enter_context(contextlib.closing(Remote(each, name, data, options.workers))) for each in notes
        }
        for remote in remotes.values():
            remote.wait()
        timings = measure(remotes, options.rounds, options.seconds)
    baseline = next(iter(timings.values())).rate
    return {
        each: {
            "rate": round(timing.rate, 1),
            "ratio": round(timing.rate / baseline, 2),
            "rounds": [round(rate, 1) for rate in timing.rounds],
            "first_epoch": round(timing.first_epoch, 1),
            "first_batch": round(timing.first_batch, 3),
            "differences": notes[each],
        }
        for each, timing in timings.items()
    }


def print_table(name: str, results: dict[str, Any]) -> None:
    print(f"\n{name:22}{'images/s':>10}{'ratio':>8}{'slowest':>10}{'fastest':>10}{'1st epoch':>11}{'1st batch':>11}")
    for contender, row in results.items():
        rates = f"{row['rate']:10,.0f}{row['ratio']:7.1f}×{min(row['rounds']):10,.0f}{max(row['rounds']):10,.0f}"
        firsts = f"{row['first_epoch']:11,.0f}{row['first_batch']:9.2f} s"
        print(f"  {contender:20}{rates}{firsts}  {row['differences']}".rstrip(), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_argument(parser)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS), metavar="NAME")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=3.0, help="the least time of a round")
    parser.add_argument("--peers", action="store_true", help="run the other libraries that are installed")
    parser.add_argument("--json", type=Path, help="write the results here too")
    options = parser.parse_args()
    packages = "torch", "torchvision", "pillow", "numba", "simplejpeg"
    report: dict[str, Any] = {
        "data": "real" if options.data else "generated",
        "workers": options.workers,
        "machine": f"{usable_cpus()} cores, {platform.machine()}, {platform.system()}",
        "versions": {"python": platform.python_version(), **{package: version(package) for package in packages}},
        "workloads": {},
    }
    for name in options.workloads:
        with tempfile.TemporaryDirectory() as scratch:
            results = run(name, Data(options.data, Path(scratch)), options)
        report["workloads"][name] = results
        print_table(name, results)
        if options.json:
            options.json.write_text(json.dumps(report, indent=1) + "\n")


if __name__ == "__main__":
    main()
