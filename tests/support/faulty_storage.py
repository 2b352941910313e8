"""A folder seen through FUSE, with nothing cached, whose calls are counted and fail to order."""

import errno
import multiprocessing
import os
import random
import re
import shutil
import subprocess
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.managers import BaseManager
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.commands import wait_until

_STATUS = ("st_mode", "st_nlink", "st_size", "st_uid", "st_gid")


@dataclass
class Fault:
    call: str = ".*"
    """Searched for in "read /dataset/clip/npz/poses.npz" and the like."""
    skip: int = 0
    times: float = 1
    error: int = errno.EIO
    chance: float = 1.0
    is_late: bool = False
    """The call takes effect, and only its answer is lost."""


class Storage:
    """Lives in a process of its own, where the kernel's calls can't wait for a test's interpreter lock."""

    def __init__(self, disk, mount):
        import mfusepy

        self._disk, self._skew_ns, self._failed = str(disk), 0, []
        self._lock, self._chance = threading.Lock(), random.Random(0)
        self.order()
        served = {name: self._serve(name, call) for name, call in self._passed_on().items()}
        options = {"attr_timeout": 0, "entry_timeout": 0, "direct_io": True}
        options |= {"foreground": True, "hard_remove": True, "allow_other": os.getuid() == 0}
        mfusepy.signal = lambda *_: None  # It would set Ctrl-C's handler, which only the main thread may.
        arguments = SimpleNamespace(use_ns=True, **served), str(mount)
        threading.Thread(target=mfusepy.FUSE, args=arguments, kwargs=options, daemon=True).start()

    def order(self, *faults):
        """In place of the earlier ones, whose failed calls it gives. The counts begin anew."""
        with self._lock:
            earlier, self._failed = self._failed, []
            self._faults, self._calls, self._bytes_read = faults, [], 0
        return earlier

    def skew(self, seconds):
        """Shift the time that is stamped on what is written."""
        self._skew_ns = round(seconds * 1e9)

    def calls(self):
        return self._calls

    def failed(self):
        return self._failed

    def bytes_read(self):
        return self._bytes_read

    def _serve(self, name, passed_on):
        def serve(path, *arguments):
            fault = self._fault_for(f"{name} {path}")
            if not fault:
                return passed_on(f"{self._disk}{path}", *arguments)
            if fault.is_late or name == "release":
                passed_on(f"{self._disk}{path}", *arguments)
            raise OSError(fault.error, os.strerror(fault.error))

        return serve

    def _fault_for(self, call):
        with self._lock:
            self._calls.append(call)
            for fault in self._faults:
                if fault.times and re.search(fault.call, call) and self._chance.random() < fault.chance:
                    fault.skip -= 1
                    if fault.skip < 0:
                        fault.times -= 1
                        self._failed.append(call)
                        return fault
        return None

    def _passed_on(self):
        def status(path, handle=None):
            found = os.fstat(handle) if handle else os.lstat(path)
            times = {f"st_{kind}time": getattr(found, f"st_{kind}time_ns") for kind in "amc"}
            return times | {name: getattr(found, name) for name in _STATUS}

        def stamp(file):
            os.utime(file, ns=(time.time_ns() + self._skew_ns,) * 2)
            return file

        def read(_, size, offset, handle):
            data = os.pread(handle, size, offset)
            with self._lock:
                self._bytes_read += len(data)
            return data

        def write(_, data, offset, handle):
            return os.pwrite(handle, data, offset) * bool(stamp(handle))

        return {
            **{name: getattr(os, name) for name in ("mkdir", "rmdir", "unlink", "readlink", "chmod", "open")},
            "getattr": status,
            "read": read,
            "write": write,
            "readdir": lambda path, _: [".", "..", *os.listdir(path)],  # noqa: PTH208
            "create": lambda path, mode, *_: stamp(os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode)),
            "symlink": lambda path, text: os.symlink(text, path),  # noqa: PTH211
            "link": lambda path, old: os.link(self._disk + old, path),
            "rename": lambda path, new: Path(path).rename(self._disk + new) and None,
            "utimens": lambda path, _: stamp(path) and None,
            "truncate": lambda path, size, *_: os.truncate(path, size),
            "fsync": lambda *_: None,
            "fsyncdir": lambda *_: None,
            "release": lambda _, handle: os.close(handle),
        }


class _Server(BaseManager):
    pass


_Server.register("Storage", Storage)


def why_no_fuse():
    if not (shutil.which("fusermount3") and os.access("/dev/fuse", os.R_OK | os.W_OK)):
        return "FUSE is not available (install fuse3)"
    return None


@contextmanager
def faulty_storage(folder):
    """The Storage, with the `path` that fails and the `disk` behind it that does not."""
    disk, mount = folder / "disk", folder / "mount"
    for path in (disk, mount):
        path.mkdir(parents=True, exist_ok=True)
    with _Server(ctx=multiprocessing.get_context("spawn")) as server:
        storage = server.Storage(disk, mount)
        wait_until(mount.is_mount, "FUSE to mount", timeout_s=60)
        storage.path, storage.disk = mount, disk
        try:
            yield storage
        finally:
            subprocess.run(["fusermount3", "-uz", mount], check=True)


@pytest.fixture
def storage(tmp_path):
    if reason := why_no_fuse():
        pytest.skip(reason)
    with faulty_storage(tmp_path) as mounted:
        yield mounted
