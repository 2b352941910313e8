"""One NFS export, mounted once for each host of the Slurm lab by Linux's own NFS client.

The machine's kernel may have no NFS, so the server and the clients run in a User-Mode Linux. Each client has
caches of its own, and is reached through a FUSE mount that passes on every call. The clients keep attributes
for an hour, not a minute, so that code which waits for a cache to expire fails instead of being slow.

`share` is the server's own view: what a test reads there is true, and what it writes there is another host's
work. `views[host]` is that host's, which the Slurm lab mounts over `share`.
RAYJOBS_TEST_NFS replaces the mount options.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.commands import wait_until
from tests.support.faulty_storage import why_no_fuse

HOSTS = ("login", "n1", "n2", "n3")

_HERE = Path(__file__).parent
_OPTIONS = os.environ.get("RAYJOBS_TEST_NFS", "vers=3,actimeo=3600")
_PATH = os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"])
# With no route out, and gone with the process that made it.
_NEW_MACHINE = ["unshare", "--net", "--pid", "--fork", "--kill-child"]


def why_unavailable():
    """What this machine lacks for the lab, or None."""
    tools = ("linux.uml", "rpc.nfsd", "rpcbind", "mount.nfs", "modprobe", "ip", "unshare")
    if missing := [tool for tool in tools if not shutil.which(tool, path=_PATH)]:
        packages = "user-mode-linux, nfs-kernel-server, kmod and iproute2"
        return f"the NFS lab needs {', '.join(missing)} (Debian's {packages})"
    if os.geteuid() or subprocess.run([*_NEW_MACHINE, "true"], capture_output=True).returncode:
        return "the NFS lab needs root, and the right to make namespaces"
    if not Path("/dev/net/tun").exists():
        return "the NFS lab needs /dev/net/tun"
    return why_no_fuse()


class NfsLab:
    """A context manager."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.share = self.folder / "share"
        self.views = {host: self.folder / host for host in HOSTS}
        self._mounts = [self.share, *self.views.values()]

    def __enter__(self):
        for mount in self._mounts:
            mount.mkdir()
        log = self.folder / "log"
        with log.open("w") as file:
            self._machine = subprocess.Popen(
                [*_NEW_MACHINE, "bash", _HERE / "machine.sh", self.folder, sys.executable, _OPTIONS, *HOSTS],
                env={"PATH": _PATH, "HOME": str(self.folder), "TMPDIR": "/dev/shm"},
                stdin=subprocess.PIPE,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )

        def is_up():
            assert self._machine.poll() is None, f"the NFS lab did not start:\n{log.read_text()}"
            return all(mount.is_mount() for mount in self._mounts)

        try:
            wait_until(is_up, "the NFS mounts", timeout_s=300)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._machine.communicate()

    def seen_by(self, host, path):
        """A path under `share`, through that host's client."""
        return self.views[host] / path.relative_to(self.share)
