"""On PYTHONPATH, makes our package see the system that PRETEND names, in every process: "darwin" or "win32".

Other libraries see Linux, since their builds for it can't take other paths. Nobody can fork or read its own /proc.
"""

import builtins
import multiprocessing
import os
import re
import sys
import types

SYSTEM = os.environ["PRETEND"]

# A Python that was built for macOS 10 lacks os.preadv on any macOS.
_LINUX_ONLY = r"""
    os\.(memfd_create|MFD_.*|preadv|pwritev|RWF_.*|posix_f.*|POSIX_FADV_.*|sched_.*|O_(DIRECT|TMPFILE|PATH|NOATIME))
  | os\.(fdatasync|eventfd|pipe2|splice|copy_file_range|pidfd_open|getrandom|.*xattr)
  | fcntl\.F_(OFD_.*|.*SEAL.*) | mmap\.(MAP_POPULATE|MADV_(HUGEPAGE|DONTFORK|REMOVE))
"""
_UNIX_ONLY = r"""
    fcntl | resource | pwd | grp | termios
  | os\.(fork|register_at_fork|pread|pwrite|readv|writev|get.?[ug]id|getpgid|killpg|lockf|f?statvfs|sysconf|uname|nice)
  | os\.(fchmod|f?chown|O_(CLOEXEC|NONBLOCK|NOFOLLOW|DIRECTORY|SYNC)) | mmap\.(MAP|MADV|PROT)_.*
  | signal\.(SIG(KILL|PIPE|ALRM|HUP|CHLD|BUS|USR.)|alarm|setitimer|pthread_.*) | multiprocessing\.reduction\.DupFd
"""
_ABSENT = re.compile(_LINUX_ONLY + (f"| {_UNIX_ONLY}" if SYSTEM == "win32" else ""), re.VERBOSE)
_VALUES = {"sys.platform": SYSTEM, "os.sep": "\\" if SYSTEM == "win32" else "/"}
_import = builtins.__import__


class _Disguised(types.ModuleType):
    def __getattr__(self, name):
        if _ABSENT.fullmatch(full := f"{self.__name__}.{name}"):
            raise AttributeError(f"{SYSTEM} has no {full}")
        if full == "multiprocessing.reduction":
            return _Disguised(full)
        return _VALUES.get(full) or getattr(sys.modules[self.__name__], name)


def _import_for_us(name, globals=None, locals=None, fromlist=(), level=0):
    module = _import(name, globals, locals, fromlist, level)
    if level or not (globals or {}).get("__name__", "").startswith("torchdata_vision"):
        return module
    if _ABSENT.fullmatch(name):
        raise ModuleNotFoundError(f"{SYSTEM} has no {name}", name=name)
    return _Disguised(name) if name in ("sys", "os", "mmap", "fcntl", "signal", "multiprocessing") else module


def _refuse(event, arguments):
    if event == "os.fork":
        raise OSError(f"{SYSTEM} doesn't fork")
    if event == "open" and str(arguments[0]).startswith(("/proc/self", "/proc/sys", "/sys/fs")):
        raise FileNotFoundError(f"{SYSTEM} has no {arguments[0]}")


builtins.__import__ = _import_for_us
sys.addaudithook(_refuse)
multiprocessing.set_start_method("spawn")
