"""What real sites do: busy controllers, odd networks, and the many ways to ask Slurm for a job."""

import json
import re
import shlex
import shutil
import signal
import subprocess
import time

import pytest

from rayjobs.engine.state.status import read_state
from tests.support import training
from tests.support.clusters import Corpus, dashboard_of, get
from tests.support.commands import RAYJOBS
from tests.support.slurm_lab import CLUSTER_SCRIPT, PATH, SYSTEM_PATH

TIMED_OUT = "echo 'error: Socket timed out on send/recv operation' >&2; exit 1"
ATTACHING = """
import os, ray
ray.init()
print("nodes:", len(ray.nodes()), "answer:", ray.get(ray.remote(lambda: 6 * 7).remote()), flush=True)
"""


def wrap(folder, program, lines):
    """The variables under which `lines` run before Slurm's real program does. It is in $real."""
    (path := folder / "bin" / program).parent.mkdir(exist_ok=True)
    path.write_text(f'#!/bin/bash\nreal={shutil.which(program, path=PATH)}\n{lines}\nexec $real "$@"\n')
    path.chmod(0o755)
    return {"PATH": f"{path.parent}:{PATH}"}


@pytest.mark.parametrize("first_try", ["", '$real "$@" >/dev/null;'], ids=["lost", "queued"])
def test_a_timed_out_sbatch_queues_its_job_once(slurm_lab, tmp_path, first_try):
    wrap(tmp_path, "squeue", f"mkdir {tmp_path}/asked 2>/dev/null && {{ {TIMED_OUT}; }}")
    variables = wrap(
        tmp_path, "sbatch", f"mkdir {tmp_path}/tried 2>/dev/null && {{ {first_try} {TIMED_OUT}; }}"
    )
    submit = RAYJOBS, "submit", "--sbatch=--hold", "report.py"
    job_id = slurm_lab.output(*submit, cwd=training.make_project(tmp_path / "project"), env=variables)
    assert slurm_lab.queued_jobs() == [job_id] and (tmp_path / "asked").exists()


def test_a_cluster_starts_with_the_variables_of_the_job_that_submitted_it(slurm_lab):
    inherited = {"SLURM_MEM_PER_CPU": 100, "SLURM_EXACT": 1, "SLURM_EXCLUSIVE": "", "SLURM_LABELIO": 1}
    job_id = slurm_lab.start_cluster(env=inherited)
    assert re.search("1 of 1 nodes, 8 CPUs, 1 GPUs", slurm_lab.job_log(job_id))


def test_an_exclusive_cluster_gets_every_gpu(slurm_lab):
    job_id = slurm_lab.start_cluster("--exclusive", "--nodes=2", "--nodelist=n2,n3")
    assert "2 of 2 nodes, 32 CPUs, 4 GPUs" in slurm_lab.job_log(job_id)


def test_the_script_takes_typed_gpus_per_node_in_place_of_its_own(slurm_lab):
    job_id = slurm_lab.start_cluster("--gres=gpu:0", "--gpus-per-node=h100:2")
    assert "8 CPUs, 2 GPUs" in slurm_lab.job_log(job_id) and slurm_lab.job(job_id)["Restarts"] == "0"


@pytest.mark.every_slurm
def test_a_cluster_uses_nodes_that_differ_and_needs_none_of_our_variables(slurm_lab, tmp_path):
    (tmp_path / "site.toml").write_text(f'[profiles.lab]\nhosts = "*"\nvariables.PATH = "{SYSTEM_PATH}"\n')
    site = {"SBATCH_EXPORT": "NIL", "RAYJOBS_CONFIG": tmp_path / "site.toml"}
    up = "rayjobs", "cluster", "up", "--sbatch=--gpus=3", "--cpus=2", "--wait"
    job_id = slurm_lab.output(*up, cwd=tmp_path, env=site)
    slurm_lab.wait_for_log(job_id, "2 of 2 nodes, 4 CPUs, 3 GPUs")


@pytest.mark.every_slurm
@pytest.mark.parametrize(
    ("raw", "granted"),
    [
        ("--gpus-per-node=a100:2", "1 8 0,1"),
        ("--gres=gpu:h100:2", "1 8 0,1"),
        ("--cpus-per-gpu=3", "1 3 0"),
        ("--mem-per-cpu=1G", "1 8 0"),
        ("--mem-per-gpu=4G", "1 8 0"),
        ("--gpus=4", "2 8 0,1"),
        ("-G 2 -N 1", "1 8 0,1"),
        ("--gpus-per-task=2", "1 8 0,1"),
        ("--nodelist=n1,n3", "2 8 0"),
    ],
)
def test_each_way_to_ask_for_resources_is_granted_at_once(slurm_lab, tmp_path, raw, granted):
    show = 'echo "granted $SLURM_JOB_NUM_NODES $SLURM_CPUS_ON_NODE $CUDA_VISIBLE_DEVICES."'
    script = slurm_lab.output("rayjobs", "cluster", "up", f"--sbatch={raw}", "--dry-run")
    job_id = slurm_lab.sbatch(input=re.sub(r"(?m)^exec .*", show, script), cwd=tmp_path)
    slurm_lab.wait_for_log(job_id, f"granted {granted}.")

    (tmp_path / "show.sh").write_text(show)
    options = f"--sbatch={raw}", "--gpus=1", "--cpus=8", "--mem=4G", "--no-snapshot", "--wait"
    assert f"granted {granted}." in slurm_lab.output("rayjobs", "submit", *options, "show.sh", cwd=tmp_path)


def test_a_salloc_shell_computes_in_its_allocation(slurm_lab, tmp_path, marker_model):
    corpus = Corpus(tmp_path, marker_model)
    corpus.list_videos(["one"])
    twice = "sh", "-c", '"$@" && "$@" --force', "sh", "rayjobs", *corpus.extract()
    done = slurm_lab.run("salloc", "-N2", "--nodelist=n2,n3", "--gres=gpu:2", "-c2", *twice, cwd=tmp_path)

    assert done.returncode == 0 and done.stderr.count("Starting a cluster") == 1, done.stderr
    assert {segment.host for segment in read_state(corpus.dataset).segments} in ({"n2"}, {"n3"}, {"n2", "n3"})
    assert "2 of 2 nodes, 4 CPUs, 4 GPUs" in next(tmp_path.glob("slurm-*.out")).read_text()


@pytest.fixture
def odd_network(slurm_lab):
    """No node's name resolves, but to loopback. Each has an interface that leads nowhere."""
    hosts = slurm_lab.folder / "hosts"
    before = hosts.read_text()
    hosts.write_text(re.sub(r".* n2\n", "", before).replace("10.88.0.1 n1", "127.0.1.1 n1"))
    add = "ip link add admin up type bridge && ip address add 10.99.0.1/24 dev admin"
    for node in ("n1", "n2"):
        slurm_lab.output("sh", "-c", add, host=node, root=True)
    yield
    hosts.write_text(before)
    for node in ("n1", "n2"):
        slurm_lab.output("ip", "link", "delete", "admin", host=node, root=True)


def test_nodes_take_the_address_that_their_peers_reach_or_the_interface_named(slurm_lab, odd_network):
    small = "--gres=gpu:0", "--cpus-per-task=1"
    both = slurm_lab.start_cluster(*small, "--nodes=2", "--nodelist=n1,n2")
    assert re.search(r"2 of 2 nodes.*http://10\.88\.0\.1:", slurm_lab.job_log(both))
    slurm_lab.cancel(both)

    named = slurm_lab.start_cluster(*small, "--nodelist=n2", env={"RAYJOBS_INTERFACE": "ib*,adm*"})
    assert "http://10.99.0.1:" in slurm_lab.job_log(named)
    absent = slurm_lab.sbatch(*small, "--nodelist=n1", CLUSTER_SCRIPT, env={"RAYJOBS_INTERFACE": "ib0"})
    slurm_lab.wait_for_log(absent, "n1 has no interface ib0, only lo (127.0.0.1), ")


def test_a_job_is_followed_to_the_site_that_took_it(slurm_lab, tmp_path):
    for program in ("squeue", "scontrol"):
        at_home = "[[ $SLURM_CLUSTERS != far && $* =~ show.job ]] && echo 'Invalid job id' >&2 && exit 1"
        wrap(tmp_path, program, f"{at_home}\nunset SLURM_CLUSTERS")
    variables = wrap(tmp_path, "sbatch", 'echo "$($real "$@");far"; exit')
    (tmp_path / "job.sh").write_text("true")
    done = slurm_lab.run(RAYJOBS, "submit", "--wait", "job.sh", cwd=tmp_path, env=variables)

    assert done.returncode == 0 and "SLURM_CLUSTERS=far" in done.stderr, done.stderr


def test_a_heterogeneous_job_in_the_accounts_is_one_job(slurm_lab, tmp_path):
    rows = "40+0|COMPLETED|1|2|parent", "40+1|FAILED|1|2|parent"
    variables = wrap(tmp_path, "sacct", f"printf '%s\\n' {shlex.join(rows)}; exit")
    (tmp_path / "job.sh").write_text("true")
    done = slurm_lab.run(RAYJOBS, "submit", "--after=parent", "job.sh", cwd=tmp_path, env=variables)

    assert done.returncode == 2 and "job 40 ended as FAILED" in done.stderr


@pytest.fixture(scope="class")
def cluster(slurm_lab):
    with slurm_lab.firewall():
        job_id = slurm_lab.start_cluster("--nodes=2", "--gres=gpu:0", "--cpus-per-task=2")
        yield job_id
        slurm_lab.cancel(job_id)


class TestBehindAFirewall:
    def test_a_run_is_submitted_and_followed_and_may_attach_on_each_node(self, slurm_lab, cluster, tmp_path):
        (tmp_path / "mine.py").write_text(ATTACHING)
        said = slurm_lab.output("rayjobs", "submit", "--attach", "-N2", "--wait", "mine.py", cwd=tmp_path)

        assert said.count("nodes: 2 answer: 42") == 2

    def test_the_dashboard_is_reached_through_the_relay(self, slurm_lab, cluster):
        assert f"rayjobs dashboard --cluster {cluster} --relay" in slurm_lab.output("rayjobs", "dashboard")
        token = dashboard_of(slurm_lab, cluster)[1]
        relay = slurm_lab.popen("rayjobs", "dashboard", "--relay", stdout=subprocess.PIPE)
        address = relay.stdout.readline().split()[1]

        assert get(slurm_lab, address, "/api/jobs/")[0] == 401
        nodes = json.loads(get(slurm_lab, address, "/api/v0/nodes", token)[1])["data"]["result"]["result"]
        assert len(nodes) == 2
        script = re.search(r'src="\.?([^"]+\.js)"', get(slurm_lab, address, "/")[1])[1]
        large = get(slurm_lab, address, script)[1]
        assert len(large) > 10**5
        assert large == get(slurm_lab, dashboard_of(slurm_lab, cluster)[0], script, host="n3")[1]
        slurm_lab.send_signal(relay, signal.SIGINT)
        assert address.removeprefix("http://") + " ada@login" in relay.communicate()[0]
        slurm_lab.wait_until(
            lambda: "rayjobs-relay" not in slurm_lab.output("squeue", "-s", "-o%j"), "its end"
        )

    def test_doctor_names_what_it_sees(self, slurm_lab, cluster, tmp_path):
        said = slurm_lab.run("rayjobs", "doctor", cwd=tmp_path, env={"SBATCH_EXPORT": "NONE"}).stdout

        assert f"firewall: cluster {cluster}'s ports" in said and "SBATCH_EXPORT keeps" in said
        assert "partition scavenge: is preempted with 60 s" in said and "partition gpu" not in said


def test_waiting_commands_seldom_ask_the_controller(slurm_lab, tmp_path):
    project = training.make_project(tmp_path / "project")
    slurm_lab.sbatch("--hold", "--job-name=parent", "--wrap=true")
    commands = (
        ("cluster", "up", "--sbatch=--hold", "--wait"),
        ("submit", "--sbatch=--hold", "--wait", "report.py"),
        ("submit", "--on=local", "--after=parent", "report.py"),
    )
    waiting = [slurm_lab.popen(RAYJOBS, *words, cwd=project, stderr=subprocess.PIPE) for words in commands]
    for process in waiting:
        next(line for line in process.stderr if re.search("[Ww]aiting|submitted", line))
    # A rate needs a span of time. The first seconds are left out.
    time.sleep(17)
    before, started_at = slurm_lab.requests(), time.monotonic()
    time.sleep(30)
    requests, elapsed_s = slurm_lab.requests() - before, time.monotonic() - started_at
    for process in waiting:
        slurm_lab.send_signal(process, signal.SIGINT)
        process.communicate()

    assert before and requests <= len(commands) * elapsed_s / 10
