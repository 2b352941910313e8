import json
import os
import signal
from collections import Counter
from pathlib import Path

import psutil
import pytest

from rayjobs.experiments.executors import ExecutorLost, LocalExecutor
from rayjobs.experiments.queue.arrivals import Arrivals
from rayjobs.experiments.queue.config import Template
from rayjobs.experiments.queue.folder import QueueFolder, state_folder
from rayjobs.experiments.queue.runner import MAX_DEATHS, QueueOptions, run_queue
from rayjobs.storage.leases import Leases
from tests.support.commands import rayjobs, start_rayjobs, wait_until

pytestmark = pytest.mark.slow

# Notes each start. A config that says "hold" runs until ./go exists, and one that says "fail" fails.
TRAINER = """
echo "$2 $$ $RUNNER $CUDA_VISIBLE_DEVICES $3" >>starts
trap 'echo caught TERM; exit 0' TERM
trap 'echo caught INT; exit 0' INT
echo "training $2" && touch "ready-$$"
read -r setting <"$1"
[[ $setting == hold* ]] && until [[ -e go ]]; do sleep 0.1; done
[[ $setting != fail* ]] || exit 4
"""
RUN = ("queue", "run", "--settle-seconds", "0", "--command", "bash train.sh {config} {name} {devices}")


@pytest.fixture(autouse=True)
def queue(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.sh").write_text(TRAINER)
    (tmp_path / "starts").touch()
    (tmp_path / "yamls_run").mkdir()
    return tmp_path / "yamls_run"


@pytest.fixture
def start():
    runners = []

    def start(*options, env=None):
        runners.append(start_rayjobs(*RUN, *options, env=env))
        return runners[-1]

    yield start
    for runner in runners:
        runner.kill()
        runner.wait()


def drop(queue, **configs):
    """From the oldest."""
    for age, (name, text) in enumerate(configs.items()):
        (queue / ".draft").write_text(text)
        os.utime(queue / ".draft", (1000 + age, 1000 + age))
        (queue / ".draft").rename(queue / f"{name}.yaml")


def starts():
    """Name, process, runner, visible GPUs and devices."""
    return [line.split(" ") for line in Path("starts").read_text().splitlines()]


def wait_for_start(number):
    pid = wait_until(lambda: starts()[number - 1 :], f"start {number}")[0][1]
    wait_until(Path(f"ready-{pid}").exists, "its signal handlers")
    return int(pid)


def names(folder):
    return sorted(path.name for path in folder.iterdir() if not path.is_dir())


def test_the_default_command_is_the_one_that_people_have(queue):
    Path("main_train.py").write_text("import json, sys; print(json.dumps(sys.argv[1:]))")
    (queue / "no name.yml").write_text("lr: 1")
    drop(queue, named="name: mine")
    passed_on = [
        "--accelerator",
        "gpu",
        "--wandb_config",
        "w.yaml",
        "--wandb_mode",
        "off",
        "--num_workers",
        "0",
    ]
    assert rayjobs("queue", "run", "--settle_seconds", "0", "--devices", "7,9", *passed_on).returncode == 0
    seen = [json.loads((queue / "finished" / name).read_text()) for name in ("named.log", "no name.log")]
    assert seen == [
        ["--hp", f"{queue}/running/named.yaml", "--devices", "7,9", *passed_on],
        ["--hp", f"{queue}/running/no name.yml", "--devices", "7,9", "--name", "no name", *passed_on],
    ]


def test_configs_run_from_the_oldest_and_are_filed_with_their_reasons(queue):
    drop(queue, z="a: 1", broken="a: 1\n b: 2", m="fail: 1", empty="", a="a: 1")
    (queue / "notes.txt").touch()
    assert rayjobs(*RUN).returncode == 1
    assert [start[0] for start in starts()] == ["z", "m", "a"]
    assert (names(queue), names(queue / "running")) == (["notes.txt"], [])
    assert names(queue / "finished") == ["a.log", "a.yaml", "z.log", "z.yaml"]
    assert (queue / "failed/m.log").read_text() == "training m\n"
    assert rayjobs("queue", "status").stdout.splitlines() == [
        *("queued: 0", "running: 0", "finished: 2", "  z.yaml", "  a.yaml", "failed: 3"),
        "  broken.yaml  broken.yaml, line 2: invalid YAML: mapping values are not allowed here",
        "  m.yaml  exit status 4",
        "  empty.yaml  empty.yaml, line 1: the config is empty",
    ]


def test_a_runner_in_the_wrong_folder_fails_no_config(queue):
    drop(queue, a="a: 1")
    done = rayjobs("queue", "run", "--settle-seconds", "0")
    assert (done.returncode, "main_train.py is not in" in done.stderr) == (2, True)
    assert names(queue) == ["a.yaml"]


def test_single_ends_after_one_and_a_linked_config_runs(queue):
    Path("elsewhere.yaml").write_text("a: 1")
    for name in ("a.yaml", "b.yaml"):
        (queue / name).symlink_to("../elsewhere.yaml")
    assert rayjobs(*RUN, "--single").returncode == 0
    assert (names(queue), (queue / "finished/a.yaml").read_text()) == (["b.yaml"], "a: 1")


def test_forever_takes_later_configs_and_a_repeated_name_overwrites_nothing(queue, start):
    runner = start("--forever")
    for number, stem in enumerate(["a", "a-2", "a-3"]):
        drop(queue, a=f"try: {number}")
        wait_until((queue / f"finished/{stem}.yaml").exists, stem)
    assert runner.poll() is None
    assert [(queue / f"finished/{stem}.yaml").read_text()[-1] for stem in ("a", "a-2", "a-3")] == list("012")
    assert [start[0] for start in starts()] == ["a"] * 3


def test_a_file_that_is_open_for_writing_is_waited_for(queue, start):
    with (queue / "slow.yaml").open("w") as slow:
        print("layers: [1,", file=slow, flush=True)
        (queue / "whole.yaml").write_text("a: 1")
        runner = start()
        wait_until((queue / "finished/whole.yaml").exists, "the later config")
        print("  2]", file=slow)
    assert runner.wait() == 0
    assert (queue / "finished/slow.yaml").exists()


def test_a_file_that_grows_must_settle_again(queue, monkeypatch):
    now_s = 100.0
    monkeypatch.setattr("time.monotonic", lambda: now_s)
    arrivals = Arrivals(queue, settle_s=3, shuffle=False)
    whole = []
    for text in ("a: 1", "a: 12", None, None):
        if text:
            (queue / "a.yaml").write_text(text)
        arrivals.look()
        whole.append(len(list(arrivals.whole())))
        now_s += 2
    assert whole == [0, 0, 0, 1]


def test_shuffle_changes_the_order(queue):
    drop(queue, **{f"{number:02}": "a: 1" for number in range(20)})
    arrivals = Arrivals(queue, settle_s=0, shuffle=True)
    arrivals.look()
    order = [path.name for path in arrivals.whole()]
    assert order != sorted(order) == names(queue)


@pytest.mark.parametrize("name", ["TERM", "INT"])
def test_a_signal_reaches_the_child_and_its_config_goes_back(queue, start, name):
    drop(queue, a="hold: 1")
    runner = start()
    wait_for_start(1)
    drop(queue, a="newer: 1")
    runner.send_signal(signal.Signals[f"SIG{name}"])
    assert runner.wait() == 130
    assert {path.read_text() for path in queue.glob("*.yaml")} == {"hold: 1", "newer: 1"}
    assert names(queue / "running") == []
    Path("go").touch()
    assert rayjobs(*RUN).returncode == 0
    assert f"caught {name}" in (queue / "finished/a-2.log").read_text()


def test_a_config_that_two_runners_reach_for_keeps_its_name(queue):
    drop(queue, a="a: 1")
    with Leases(state_folder(queue)) as quicker, Leases(state_folder(queue)) as slower:
        quicker.acquire("a")
        assert QueueFolder(queue, slower).claim(queue / "a.yaml") is None
    assert names(queue) == ["a.yaml"]


def test_a_config_that_goes_back_spares_one_dropped_in_that_instant(queue, monkeypatch):
    def link(*paths, real=os.link, **options):
        (queue / "a.yaml").write_text("newer: 1")
        real(*paths, **options)

    drop(queue, a="older: 1")
    monkeypatch.setattr(os, "link", link)
    with Leases(state_folder(queue)) as leases:
        folder = QueueFolder(queue, leases)
        folder.put_back(folder.claim(queue / "a.yaml"))
    assert [(queue / name).read_text() for name in names(queue)] == ["older: 1", "newer: 1"]


def test_a_config_that_a_dead_runner_left_half_way_back_runs_once(queue):
    drop(queue, a="a: 1")
    (queue / "running").mkdir()
    os.link(queue / "a.yaml", queue / "running/a.yaml")
    assert rayjobs(*RUN).returncode == 0
    assert (len(starts()), names(queue / "finished")) == (1, ["a.log", "a.yaml"])


def test_a_worker_that_was_lost_while_idle_is_replaced_before_it_gets_another_config(queue):
    calls = []

    class LostOnce(LocalExecutor):
        def ready(self):
            calls.append("ready")
            return True

        def start(self, command):
            calls.append("start")
            if calls.count("start") == 1:
                raise ExecutorLost("gone")
            super().start(command)

    drop(queue, a="a: 1", b="a: 1")
    plan = QueueOptions(
        queue, Template.parse("true", {}), shuffle=False, single=False, forever=False, settle_s=0
    )
    assert run_queue(plan, [LostOnce()], "0") == 0
    assert calls[:4] == ["ready", "start"] * 2
    assert names(queue / "finished") == ["a.log", "a.yaml", "b.log", "b.yaml"]


def test_a_config_that_kills_its_runners_is_given_up(queue, start):
    drop(queue, a="hold: 1")
    for death in range(1, MAX_DEATHS + 1):
        runner = start()
        child = wait_for_start(death)
        runner.kill()
        runner.wait()
        wait_until(lambda child=child: not psutil.pid_exists(child), "the child to go with its runner")
    assert "its runner is gone" in rayjobs("queue", "status").stdout
    assert rayjobs(*RUN).returncode == 1
    assert (queue / "failed/a.txt").read_text() == "gave up after 3 tries: its runner died\n"
    assert len(starts()) == MAX_DEATHS


def test_a_living_runners_config_is_neither_taken_nor_waited_for(queue, start):
    drop(queue, a="hold: 1")
    start()
    wait_for_start(1)
    assert rayjobs(*RUN).returncode == 0
    assert (len(starts()), names(queue / "running")) == (1, ["a.log", "a.yaml"])


def test_four_runners_finish_100_configs_though_one_is_killed(queue, start):
    configs = {f"c{number}": "hold: 1" if number == 30 else "a: 1" for number in range(100)}
    drop(queue, **configs)
    runners = [start(env={"RUNNER": number}) for number in range(4)]
    holder = wait_until(lambda: [start[2] for start in starts() if start[0] == "c30"], "c30")[0]
    victim = runners.pop(int(holder))
    victim.kill()
    victim.wait()
    Path("go").touch()
    assert [runner.wait() for runner in runners] == [0, 0, 0]
    assert {path.stem for path in (queue / "finished").glob("*.yaml")} == set(configs)
    assert Counter(start[0] for start in starts()) == Counter([*configs, "c30"])
    assert names(queue) == names(queue / "running") == names(queue / "failed") == []


@pytest.mark.parametrize(
    ("share", "gpus", "devices"), [("0.5", [*"00112233"], "0"), ("2", [*"0123"], "0,1")], ids=["half", "two"]
)
def test_ray_actors_fill_every_gpu(queue, start, shared_ray, share, gpus, devices):
    slots = int(4 / float(share))
    drop(queue, **{f"c{number}": "hold: 1" for number in range(slots + 1)})
    runner = start("--gpus_per_run", share, env=shared_ray.env)
    wait_for_start(slots)
    assert sorted(gpu for start in starts() for gpu in start[3].split(",")) == gpus
    assert {start[4] for start in starts()} == {devices}
    Path("go").touch()
    assert runner.wait() == 0
    assert len(list((queue / "finished").glob("*.yaml"))) == len(starts()) == slots + 1


def test_on_ray_a_lost_actors_config_runs_again_and_slurms_warning_drains(queue, start, shared_ray):
    drop(queue, a="hold: 1")
    runner = start("--gpus-per-run", "4", env=shared_ray.env)
    ancestors = psutil.Process(wait_for_start(1)).parents()
    next(process for process in ancestors if process.name().startswith("ray::")).kill()
    wait_for_start(2)
    runner.send_signal(signal.SIGUSR1)
    assert runner.wait() == 75
    assert names(queue) == ["a.yaml"]


@pytest.mark.parametrize(
    "words",
    [["missing"], ["--gpus-per-run", "1.5"], ["--gpus-per-run", "1", "--devices", "0"], ["--detach"]],
)
def test_mistakes_are_refused(words):
    done = rayjobs("queue", "run", *words)
    assert (done.returncode, "Traceback" in done.stderr) == (2, False)
