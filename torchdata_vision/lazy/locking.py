"""The lock under which a lazy value becomes real, so that threads may share one."""

import os
import threading

becoming_real = threading.RLock()

if hasattr(os, "register_at_fork"):  # A worker that is forked while another thread holds it would wait for ever.
    os.register_at_fork(
        before=becoming_real.acquire, after_in_parent=becoming_real.release, after_in_child=becoming_real.release
    )
