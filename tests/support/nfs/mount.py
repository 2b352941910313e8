"""A FUSE mount that passes every call on to the guest. Usage: mount.py GUEST_FOLDER MOUNT_POINT"""

import errno
import os
import pickle
import socket
import sys
import time
from queue import Empty, SimpleQueue

import mfusepy

_GUEST = ("10.89.0.2", 2050)  # where calls.py listens
_UTIME_NOW = 2**30 - 1


class Guest:
    """Its attributes are the functions of the guest's `os`."""

    def __init__(self):
        self._idle = SimpleQueue()

    def wait_until_up(self):
        while True:
            try:
                return self.getpid()
            except OSError:
                time.sleep(0.2)

    def __getattr__(self, name):
        return lambda *arguments, **keywords: self._call(name, arguments, keywords)

    def _call(self, *request):
        try:
            connection, replies = self._idle.get_nowait()
        except Empty:
            connection = socket.create_connection(_GUEST)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            replies = connection.makefile("rb")
        connection.sendall(pickle.dumps(request))
        result, number = pickle.load(replies)
        self._idle.put((connection, replies))
        if number:
            raise OSError(number, os.strerror(number))
        return result


class View:
    use_ns = True

    def __init__(self, guest, root):
        self._os = guest
        self._root = root

    def getattr(self, path, handle=None):
        status = self._os.fstat(handle) if handle else self._os.lstat(self._root + path)
        fields = {name: getattr(status, name) for name in ("st_mode", "st_ino", "st_nlink", "st_size")}
        times = {name: getattr(status, f"{name}_ns") for name in ("st_atime", "st_mtime", "st_ctime")}
        return fields | times  # The owner is left as root, whom the Slurm lab shows as its user.

    def open(self, path, flags):
        try:
            return self._os.open(self._root + path, flags)
        except FileNotFoundError:  # The kernel then looks the name up again, and creates it if asked to.
            raise OSError(errno.ESTALE, path) from None

    def access(self, path, mode):
        if not self._os.access(self._root + path, mode):
            self.getattr(path)
            raise OSError(errno.EACCES, path)

    def create(self, path, mode, flags):
        return self._os.open(self._root + path, flags | os.O_CREAT, mode)

    def opendir(self, path):
        return self._os.open(self._root + path, os.O_RDONLY | os.O_DIRECTORY)

    def readdir(self, path, handle):
        unknown = {"st_ino": 2**32 - 1}  # The C library would skip an entry whose inode is 0.
        return [(name, unknown, 0) for name in (".", "..", *self._os.listdir(handle))]

    def read(self, path, size, offset, handle):
        return self._os.pread(handle, size, offset)

    def write(self, path, data, offset, handle):
        return self._os.pwrite(handle, data, offset)

    def flush(self, path, handle):
        # NFS sends a file's writes when it is closed, and FUSE does not wait for `release`.
        self._os.close(self._os.dup(handle))

    def fsync(self, path, only_data, handle):
        self._os.fsync(handle)

    def release(self, path, handle):
        self._os.close(handle)

    releasedir = release

    def truncate(self, path, size, handle=None):
        self._os.truncate(handle or self._root + path, size)

    def utimens(self, path, times=None):
        if times is None or times[1] == _UTIME_NOW:
            self._os.utime(self._root + path)
        else:
            self._os.utime(self._root + path, ns=tuple(times), follow_symlinks=False)

    def chmod(self, path, mode):
        self._os.chmod(self._root + path, mode)

    def mkdir(self, path, mode):
        self._os.mkdir(self._root + path, mode)

    def rmdir(self, path):
        self._os.rmdir(self._root + path)

    def unlink(self, path):
        self._os.unlink(self._root + path)

    def rename(self, old, new):
        self._os.rename(self._root + old, self._root + new)

    def link(self, new, old):
        self._os.link(self._root + old, self._root + new, follow_symlinks=False)

    def symlink(self, path, text):
        self._os.symlink(text, self._root + path)

    def readlink(self, path):
        return self._os.readlink(self._root + path)

    def statfs(self, path):
        status = self._os.statvfs(self._root)
        return {name: getattr(status, name) for name in dir(status) if name.startswith("f_")}


if __name__ == "__main__":
    guest = Guest()
    guest.wait_until_up()
    # Names are kept only to spare a call for each folder of a path. The guest gets whole paths all the same.
    uncached = {"attr_timeout": 0, "entry_timeout": 3600, "direct_io": True}
    # With hard_remove, it is the NFS client that keeps an open file's name as .nfs0123, as at a real site.
    as_it_is = {"use_ino": True, "hard_remove": True}
    mfusepy.FUSE(
        View(guest, sys.argv[1]), sys.argv[2], foreground=True, allow_other=True, **uncached, **as_it_is
    )
