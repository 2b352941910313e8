"""What the embedded Ray promises: loopback only, a token, silence, and nothing left behind."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from rayjobs.cluster.client import hand_off
from rayjobs.cluster.session import ray_session
from rayjobs.corpus.datasets import LARGE_VIDEOS
from rayjobs.errors import UsageError
from rayjobs.process.environment import ADDRESS_VARIABLE
from tests.lane.processes import is_alive
from tests.support.commands import rayjobs, require, wait_until

pytestmark = pytest.mark.slow

DRIVER = """
import json, os, signal, subprocess, sys
import ray
from rayjobs.cluster.session import ray_session

class Actor:
    def die(self):
        os._exit(1)

    def look(self, leave_a_daemon):
        if leave_a_daemon:
            subprocess.Popen(["setsid", "--fork", "sleep", "1000"]).wait()
        return {name: os.getenv(name) for name in ("HOME", "CUDA_VISIBLE_DEVICES", "RAY_AUTH_TOKEN_PATH")}

signal.signal(signal.SIGTERM, own_handler := lambda *_: None)
signal.signal(signal.SIGINT, own_handler)
with ray_session(cpus=3, gpus=2):
    ray.wait([ray.remote(Actor).remote().die.remote()])  # Ray would tell of this on standard output.
    actor = ray.remote(num_gpus=1)(Actor).remote()
    seen = ray.get(actor.look.remote(True))
    seen["handlers_kept"] = {*map(signal.getsignal, (signal.SIGTERM, signal.SIGINT))} == {own_handler}
    seen["address"] = ray.get_runtime_context().gcs_address
    print(json.dumps(seen | ray.cluster_resources()), flush=True)
    sys.stdin.readline()
    ray.get(actor.look.remote(False))
"""
# A default route, as a real machine has, but to nowhere.
PRIVATE_NETWORK = """
ip link set lo up; ip link add out type veth peer name end; ip address add 192.0.2.2/24 dev out
ip link set end up; ip link set out up; ip route add default via 192.0.2.1; exec "$@"
"""


@contextmanager
def driver(tmp_path, prefix=()):
    """A driver in the midst of its session, in surroundings that mislead a bare Ray."""
    home, long_temp = tmp_path / "home", tmp_path / ("t" * 80)
    home.mkdir()
    long_temp.mkdir()
    (tmp_path / "queue.py").write_text("raise SystemExit('the working folder shadowed the standard library')")
    stray = {"RAY_ADDRESS": "127.0.0.1:9", "RAY_AUTH_MODE": "disabled", "CUDA_VISIBLE_DEVICES": ""}
    with subprocess.Popen(
        [*prefix, sys.executable, "-P", "-c", DRIVER],
        env=os.environ | stray | {"HOME": str(home), "TMPDIR": str(long_temp)},
        cwd=tmp_path,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        line = process.stdout.readline()
        assert line, process.stderr.read()
        seen = json.loads(line)
        folder = Path(seen["RAY_AUTH_TOKEN_PATH"]).parent
        assert folder.stat().st_mode & 0o077 == 0
        descendants = psutil.Process(process.pid).children(recursive=True)
        assert {"raylet", "sleep"} <= {descendant.name() for descendant in descendants}
        yield process, seen
    wait_until(lambda: not folder.exists() and not any(map(is_alive, descendants)), "everything to be gone")
    assert [*home.iterdir(), *long_temp.iterdir()] == []


def test_it_stays_on_loopback_says_nothing_and_leaves_nothing(tmp_path):
    tools = all(map(shutil.which, ("strace", "unshare", "ip")))
    require(
        tools and not subprocess.run(["unshare", "--net", "true"]).returncode, "needs strace, ip and root"
    )
    trace = tmp_path / "trace"
    watch = ["strace", "-f", "--seccomp-bpf", "-o", trace, "-e", "trace=bind,connect,sendto,sendmsg,sendmmsg"]
    with driver(tmp_path, ["unshare", "--net", "sh", "-ec", PRIVATE_NETWORK, "sh", *watch]) as (
        process,
        seen,
    ):
        assert process.communicate("\n") == ("", "")

    assert process.returncode == 0
    assert (seen["CPU"], seen["GPU"], seen["CUDA_VISIBLE_DEVICES"]) == (3, 2, "0")
    assert seen["HOME"] == str(tmp_path / "home") and seen["handlers_kept"]
    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"(.*?)"', trace.read_text()))
    assert "127.0.0.1" in addresses and addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def test_it_wants_its_token_ignores_ctrl_c_and_goes_with_a_killed_driver(tmp_path):
    with driver(tmp_path) as (process, seen):
        assert Path(seen["RAY_AUTH_TOKEN_PATH"]).stat().st_mode & 0o077 == 0
        os.killpg(process.pid, signal.SIGINT)

        def ask(token):
            code = f"import ray; ray._raylet.GcsClient(address='{seen['address']}').get_all_node_info()"
            return subprocess.run([sys.executable, "-c", code], env=os.environ | token, capture_output=True)

        assert ask({"RAY_AUTH_TOKEN_PATH": seen["RAY_AUTH_TOKEN_PATH"]}).returncode == 0
        assert b"Authentication" in ask({"RAY_AUTH_TOKEN": "wrong"}).stderr
        os.killpg(process.pid, signal.SIGKILL)


def test_it_takes_no_gpu_that_the_user_has_hidden(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2")
    with pytest.raises(UsageError, match="CUDA_VISIBLE_DEVICES allows 1"), ray_session(gpus=2):
        pass


@pytest.mark.parametrize("variable", [None, "SLURM_JOB_ID", ADDRESS_VARIABLE])
def test_work_runs_here_without_slurm_or_inside_a_job(monkeypatch, tmp_path, variable):
    monkeypatch.setenv("PATH", str(tmp_path))
    if variable:
        monkeypatch.setenv(variable, "1")

    assert hand_off(["status"], name="status", local=False, cluster=None, detach=False) is None


@pytest.mark.parametrize(
    ("local", "cluster", "detach"), [(True, "7", False), (True, None, True), (False, None, True)]
)
def test_options_that_need_a_cluster_are_refused_for_work_that_runs_here(
    monkeypatch, tmp_path, local, cluster, detach
):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UsageError, match=r"--detach|--cluster"):
        hand_off(
            ["status", f"--cluster={cluster}"], name="status", local=local, cluster=cluster, detach=detach
        )


def test_local_beats_a_cluster_from_the_settings():
    assert hand_off(["status", "--local"], name="status", local=True, cluster="7", detach=False) is None


@pytest.mark.parametrize("pipe", ["/dev/stdin", "/dev/fd/63"])
def test_a_pipe_is_not_sent_to_a_cluster(pipe):
    with pytest.raises(UsageError, match=f"{pipe}: a cluster can't read"):
        hand_off(["extract", pipe], name="extract", local=False, cluster="7", detach=False)


def test_the_variable_names_the_cluster_for_every_command_that_goes_to_one(tmp_path):
    for number in range(LARGE_VIDEOS):
        result = tmp_path / f"dataset/{number}/npz"
        result.mkdir(parents=True)
        for name in ("poses.npz", ".complete"):
            (result / name).touch()
    for name in ("a.mp4", "a.py", "a.yaml"):
        (tmp_path / name).touch()
    commands = [
        "extract a.mp4",
        "map a.py:A a.mp4 --out mapped",
        "verify dataset",
        "report dataset",
        "export dataset --to native",
        "submit --on ray --no-snapshot a.py",
        "queue run . --gpus-per-run 1",
    ]
    for command in commands:
        done = rayjobs(*command.split(), cwd=tmp_path, env={"RAYJOBS_CLUSTER": "404"})
        assert (done.returncode, "there is no cluster 404" in done.stderr) == (2, True), command + done.stderr
    assert (
        rayjobs("submit", "--on", "local", "a.py", cwd=tmp_path, env={"RAYJOBS_CLUSTER": "404"}).returncode
        == 0
    )
