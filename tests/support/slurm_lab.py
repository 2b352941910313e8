"""A private, real Slurm: a login host and the nodes n1, n2 and n3, with two fake GPUs each.

Each host has its own name, network, processes and TMPDIR; all other files are shared. There is no route
out, and nothing here tells Ray not to look for one. The lab ends with the process that made it.

Commands run as the ordinary user ada. A user namespace makes her the owner of the tests' files.
RAYJOBS_TEST_SLURM names the prefix of another Slurm: one built from source, or Debian's packages unpacked.
"""

import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.support.commands import wait_until

NODES = ("n1", "n2", "n3")
LOGIN_ADDRESS = "10.88.0.100"
GRACE_S = 60
CLUSTER_SCRIPT = Path(__file__).parents[2] / "slurm/ray_cluster.slurm"
ARRAY_SCRIPT = CLUSTER_SCRIPT.with_name("extract_array.slurm")

_HOST_SCRIPT = Path(__file__).with_name("slurm_host.sh")
_PREFIX = os.environ.get("RAYJOBS_TEST_SLURM", "")
_SLURM_PATH = [f"{_PREFIX}/bin", f"{_PREFIX}/sbin"] if _PREFIX else []
PATH = os.pathsep.join([str(Path(sys.executable).parent), *_SLURM_PATH, *os.get_exec_path(), "/usr/sbin"])
SYSTEM_PATH = os.pathsep.join([*_SLURM_PATH, "/usr/bin", "/bin"])
_ADA = 4001
_ID_MAP = f"0 1000000 1\n1 1 {_ADA - 1}\n{_ADA} 0 1\n{_ADA + 1} {_ADA + 1} {2**16 - _ADA - 1}\n"
_NEW_HOST = ["unshare", "--uts", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
_CONFIG = """
ClusterName=rayjobs-lab
SlurmctldHost=login
SlurmUser=root
AuthType=auth/none
CredType=cred/none
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none

StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool/%n
SlurmctldPidFile=/run/scratch/.slurm.pid
SlurmdPidFile=/run/scratch/.slurm.pid

SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=sched_interval=1,sched_min_interval=0,batch_sched_delay=0
DefMemPerCPU=500
GresTypes=gpu
KillWait=15
SrunPortRange=20000-21000
ReturnToService=2
SlurmdTimeout={node_timeout_s}
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE

# The nodes claim more than this machine has.
SlurmdParameters=config_overrides
NodeName=DEFAULT CPUs=16 RealMemory=66000
NodeName=n1,n2 NodeAddr=10.88.0.1,10.88.0.2 Gres=gpu:a100:2 Features=a100
NodeName=n3 NodeAddr=10.88.0.3 Gres=gpu:h100:2 Features=h100
PartitionName=gpu Nodes=n[1-3] Default=YES PriorityTier=2 PreemptMode=OFF
PartitionName=scavenge Nodes=n[1-3] PriorityTier=1 GraceTime={grace_s}
"""


def why_unavailable():
    """What this machine lacks for a lab, or None."""
    tools = ("slurmctld", "slurmd", "sbatch", "ip", "unshare", "nsenter")
    if missing := [tool for tool in tools if not shutil.which(tool, path=PATH)]:
        return f"the Slurm lab needs {', '.join(missing)} (Debian's slurm-wlm and iproute2)"
    probe = [*_NEW_HOST, "--map-root-user", "--net", "true"]
    if os.geteuid() or subprocess.run(probe, capture_output=True).returncode:
        return "the Slurm lab needs root, and the right to make namespaces"
    return None


class SlurmLab:
    """A context manager. Slurm gives up a node that has been silent for `node_timeout_s`.

    `settings` are more lines of slurm.conf. With an NfsLab, each host has its own mount of `nfs.share`.
    """

    def __init__(self, folder, node_timeout_s=60, settings="", nfs=None):
        self._settings = settings
        self._nfs = nfs
        self.folder = Path(folder).absolute()
        self.home = self.folder / "home"
        self._node_timeout_s = node_timeout_s
        self._hosts = {}
        self._hurried = set()

    def __enter__(self):
        self._write_files()
        try:
            with _user_namespace() as pid:
                self._boot("login", [*_enter(pid, root=True), *_NEW_HOST, "--net"])
            self.reset()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for host in reversed(list(self._hosts)):
            self._halt(host)

    def run(self, *argv, env=None, cwd=None, host="login", root=False, timeout=300, **options):
        """Run a command to its end, as a user would. `env` adds to the environment; None removes."""
        command = self._command(argv, cwd, host, root)
        return subprocess.run(
            command, env=self._environment(env), capture_output=True, text=True, timeout=timeout, **options
        )

    def output(self, *argv, **options):
        """The standard output of a command that must succeed."""
        done = self.run(*argv, **options)
        assert done.returncode == 0, f"{argv} ended with {done.returncode}:\n{done.stdout}{done.stderr}"
        return done.stdout.strip()

    def popen(self, *argv, env=None, cwd=None, host="login", root=False, **options):
        """Start a command. Signal it with `send_signal`: the process returned is only its nsenter."""
        return subprocess.Popen(
            self._command(argv, cwd, host, root), env=self._environment(env), text=True, **options
        )

    def send_signal(self, process, number):
        wait_until(lambda: psutil.Process(process.pid).children(), "the command to start")[0].send_signal(
            number
        )

    def sbatch(self, *arguments, cwd=None, **options):
        """Submit a batch job, and give its id. Its log lands in `cwd`."""
        return self.output("sbatch", "--parsable", *arguments, cwd=cwd or self.home, **options)

    def start_cluster(self, *sbatch_options, **options):
        """Submit the cluster's script, and give the job's id once the cluster is ready."""
        job_id = self.sbatch(*sbatch_options, CLUSTER_SCRIPT, **options)
        self.wait_for_log(job_id, " is ready ")
        return job_id

    def wait_for_log(self, job_id, text, count=1):
        def is_there():
            has_ended = job_id not in self.queued_jobs()
            log = self.job_log(job_id)
            assert log.count(text) >= count or not has_ended, f"job {job_id} ended without {text!r}:\n{log}"
            return log.count(text) >= count

        self.wait_until(is_there, f"{text!r} in the log of job {job_id}")

    def job(self, job_id):
        """The fields of `scontrol show job`, such as JobState, ExitCode, Restarts and BatchHost."""
        words = self.output("scontrol", "show", "job", job_id).split()
        return dict(word.split("=", 1) for word in reversed(words) if "=" in word)

    def job_log(self, job_id, without_slurms=False):
        details = self.output("scontrol", "show", "job", job_id)
        path = Path(details.partition("StdOut=")[2].partition("\n")[0].replace("%j", job_id))
        text = path.read_text(errors="replace") if path.exists() else ""
        return re.sub(r".*(slurmstepd|error: \*\*\*).*\n", "", text) if without_slurms else text

    def wait_until(self, condition, what, timeout_s=300):
        """The first true value of `condition()`. Meanwhile, requeued jobs are spared Slurm's pause."""

        def check():
            if not (value := condition()):
                self.start_requeued_jobs()
                time.sleep(0.25)  # Each look at Slurm starts several processes.
            return value

        return wait_until(check, what, timeout_s)

    def wait_for_job(self, job_id, timeout_s=300):
        """The job's fields, once it has ended."""
        self.wait_until(lambda: job_id not in self.queued_jobs(), f"the end of job {job_id}", timeout_s)
        return self.job(job_id)

    def queued_jobs(self):
        return self.output("squeue", "--noheader", "--format=%A").split()

    def start_requeued_jobs(self):
        """Slurm holds a requeued job back for two minutes."""
        for line in self.output("squeue", "--noheader", "--states=PENDING", "--format=%A %r").splitlines():
            job_id, reason = line.split(maxsplit=1)
            restart = job_id, self.job(job_id)["Restarts"] if reason == "BeginTime" else "0"
            # Not "now": a node takes a start within the second of the requeue for the revoked one.
            hurry = "scontrol", "update", f"job={job_id}", "StartTime=now+3"
            is_new = restart[1] != "0" and restart not in self._hurried
            if is_new and self.run(*hurry, root=True).returncode == 0:
                self._hurried.add(restart)

    def power_off(self, node):
        """The cable goes first, so that no peer hears of the deaths."""
        self.output("ip", "link", "delete", f"to-{node}", root=True)
        self._halt(node)
        self.output("ip", "netns", "delete", node, root=True)

    def power_on(self, node):
        if node in self._hosts:
            return
        shutil.rmtree(self.folder / "spool" / node, ignore_errors=True)
        # The same hardware address each time, or the peers' ARP caches would hide the node for a while.
        cable = f"to-{node} type veth peer name eth0 address 02:00:00:00:00:0{node[1:]} netns {node}"
        plug_in = f"ip netns add {node} && ip link add {cable} && ip link set to-{node} master switch up"
        self.output("sh", "-c", plug_in, root=True)
        new_host = ["nsenter", f"--net=/run/netns/{node}", *_NEW_HOST]
        self._boot(node, self._command(new_host, "/", "login", root=True))

    @contextmanager
    def firewall(self):
        """The login host reaches the nodes only through Slurm: its daemon's port, and answers to srun."""
        rule = "to", "10.88.0.0/29", "ipproto", "tcp", "sport", "32768-60999", "dport", "32768-60999"
        self.output("ip", "rule", "add", *rule, "prohibit", root=True)
        try:
            yield
        finally:
            self.output("ip", "rule", "delete", *rule, "prohibit", root=True)

    def preempt(self, node):
        """Ask for all of a node in the partition that comes first. Gives that job's id."""
        return self.sbatch(f"--nodelist={node}", "--gres=gpu:2", "--cpus-per-task=16", "--wrap=true")

    def requests(self):
        """How many requests the controller has had from ada."""
        found = re.search(rf"\( *{_ADA}\) count:(\d+)", self.output("sdiag", root=True))
        return int(found[1]) if found else 0

    def processes(self, host):
        """What runs on a host besides Slurm's daemon, as psutil processes."""
        if host not in self._hosts:
            return []
        first = self._first_process(host)
        namespaces = _namespaces(first)
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                is_system = process == first or process.name() in ("slurmd", "slurmctld", "slurmscriptd")
                if _namespaces(process) == namespaces and not is_system and process.status() != "zombie":
                    found.append(process)
        return found

    def temporary_files(self, host):
        """What lies in a host's TMPDIR."""
        return [path for path in (self.folder / "scratch" / host).iterdir() if path.name != ".slurm.pid"]

    def cancel(self, *job_ids):
        """Cancel jobs, and wait until they are gone."""
        if job_ids:
            self.run("scancel", *job_ids)
            wait_until(lambda: not set(job_ids) & set(self.queued_jobs()), f"the end of jobs {job_ids}")

    def reset(self, keep=()):
        """Bring every node back, and cancel every job but those to `keep`."""
        for node in NODES:
            self.power_on(node)
        self.cancel(*(job_id for job_id in self.queued_jobs() if job_id not in keep))
        wait_until(self._nodes_serve, f"the nodes; see {self.folder / 'logs'}")

    def _nodes_serve(self):
        lines = self.run("sinfo", "--noheader", "--Node", "--format=%N %t").stdout.splitlines()
        states = dict(map(str.split, lines))
        for node, state in states.items():
            if state.startswith(("down", "drain")):
                self.run("scontrol", "update", f"node={node}", "state=resume", root=True)
        return all(states.get(node) in ("idle", "mix", "alloc") for node in NODES)

    def _write_files(self):
        for name in ("home", "logs", "spool", "state", *(f"scratch/{host}" for host in ("login", *NODES))):
            (self.folder / name).mkdir(parents=True)
        Path(shutil.copy(shutil.which("mount"), self.folder)).chmod(0o755)
        for index in range(2):
            (self.folder / f"gpu{index}").symlink_to(os.devnull)
        addresses = [f"10.88.0.{node[1:]} {node}" for node in NODES]
        gpus = f"Name=gpu File={self.folder}/gpu[0-1]"
        files = {
            "slurm.conf": _CONFIG.format(
                folder=self.folder, node_timeout_s=self._node_timeout_s, grace_s=GRACE_S
            )
            + self._settings,
            "gres.conf": f"NodeName=n[1-2] {gpus} Type=a100\nNodeName=n3 {gpus} Type=h100",
            "cgroup.conf": _cgroup_setting(),
            "passwd": f"{Path('/etc/passwd').read_text()}ada:x:{_ADA}:{_ADA}::{self.home}:/bin/bash",
            "group": f"{Path('/etc/group').read_text()}ada:x:{_ADA}:",
            "hosts": "\n".join(["127.0.0.1 localhost", f"{LOGIN_ADDRESS} login", *addresses]),
            "resolv.conf": f"nameserver {LOGIN_ADDRESS}\noptions timeout:1 attempts:1",
        }
        for name, text in files.items():
            (self.folder / name).write_text(text + "\n")

    def _boot(self, host, prefix):
        nfs_mount = [self._nfs.views[host], self._nfs.share] if self._nfs else []
        self._hosts[host] = holder = subprocess.Popen(
            [*prefix, "bash", _HOST_SCRIPT, self.folder, host, _PREFIX, *nfs_mount],
            env=self._environment(None),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        assert holder.stdout.readline() == b"up\n", f"{host} did not boot"

    def _halt(self, host):
        # When the first process of a PID namespace ends, the kernel kills all the others.
        self._hosts.pop(host).communicate()

    def _first_process(self, host):
        process = psutil.Process(self._hosts[host].pid)
        while process.name() != "bash":
            process = process.children()[0]
        return process

    def _command(self, argv, cwd, host, root):
        enter = [*_enter(self._first_process(host).pid, root), "--net", "--uts", "--mount", "--pid"]
        return [*enter, "env", f"--chdir={Path(cwd or Path.cwd()).absolute()}", *map(str, argv)]

    def _environment(self, extra):
        foreign = ("SLURM_", "SBATCH_", "RAY_", "CUDA_VISIBLE_DEVICES")
        kept = {
            n: v
            for n, v in os.environ.items()
            if not n.startswith(foreign) and not n.lower().endswith("_proxy")
        }
        own = {
            "PATH": PATH,
            "USER": "ada",
            "LOGNAME": "ada",
            "HOME": self.home,
            "TMPDIR": "/run/scratch",
            "SLURM_CONF": self.folder / "slurm.conf",
        }
        return {name: str(value) for name, value in (kept | own | (extra or {})).items() if value is not None}


@contextmanager
def _user_namespace():
    """Gives the id of a process in it."""
    command = ["unshare", "--user", "sh", "-c", "echo; read _"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        for name in ("uid_map", "gid_map"):
            Path(f"/proc/{holder.pid}/{name}").write_text(_ID_MAP)
        yield holder.pid


def _enter(pid, root):
    user = 0 if root else _ADA
    return ["nsenter", f"--target={pid}", "--user", f"--setuid={user}", f"--setgid={user}"]


def slurm_version():
    """Such as (22, 5)."""
    if _PREFIX and Path(_PREFIX, "usr").is_dir():
        return 20, 11  # Debian 11's, which can't run outside the lab
    said = subprocess.check_output([shutil.which("slurmd", path=PATH), "-V"], text=True)
    return tuple(map(int, re.findall(r"[0-9]+", said)[:2]))


def _cgroup_setting():
    """Whatever keeps this version of Slurm from looking for systemd."""
    major = slurm_version()[0]
    return "" if major <= 20 else f"CgroupPlugin={'cgroup/v1' if major <= 22 else 'disabled'}"


def _namespaces(process):
    return [Path(f"/proc/{process.pid}/ns/{kind}").readlink() for kind in ("pid", "uts")]
