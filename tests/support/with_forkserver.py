"""``python with_forkserver.py SCRIPT ...`` runs a script with the start method that is Python 3.14's default."""

import multiprocessing.forkserver
import os
import runpy
import sys
from pathlib import Path


def start_server(*scripts):
    """The server imports what the scripts do, which spares each worker that. Forked children may use it too."""
    folders = {str(Path(script).parent) for script in scripts}
    os.environ["PYTHONPATH"] = os.pathsep.join([*folders, *filter(None, [os.environ.get("PYTHONPATH")])])
    multiprocessing.set_start_method("forkserver")
    multiprocessing.set_forkserver_preload([Path(script).stem for script in scripts])
    multiprocessing.forkserver.ensure_running()
    multiprocessing.forkserver._forkserver.ensure_running = lambda: None  # Only its parent can ask after it.


if __name__ == "__main__":
    del sys.argv[0]
    start_server(sys.argv[0])
    runpy.run_path(sys.argv[0], run_name="__main__")
