import os
import subprocess

import pytest
from hypothesis import example, given

from rayjobs.errors import UsageError
from rayjobs.slurm.sbatch import BatchScript, Resources, command_line
from tests.support import training


@given(training.arguments)
@example(training.AWKWARD_ARGUMENTS)
def test_any_words_survive_a_script_that_bash_runs(words):
    line = command_line(["printf", r"%s\0", "first", *words])
    script = BatchScript(["--time=1"], [line]).text()
    printed = subprocess.run(["bash"], input=script.encode(), capture_output=True, check=True).stdout
    assert printed.split(b"\0")[1:-1] == list(map(os.fsencode, words))
    assert len(line.splitlines()) == 1


@pytest.mark.parametrize(
    ("resources", "constraint", "expected"),
    [
        (Resources(gpus=4), None, ["--gres=gpu:4"]),
        (Resources(gpus=0, gpu_type="V100"), "gpu={type}", []),
        (Resources(gpu_type="V100"), None, ["--gres=gpu:V100:1"]),
        (Resources(gpus=2, gpu_type="V100"), "gpu={type}", ["--gres=gpu:2", "--constraint=gpu=V100"]),
        (Resources(gpus=2, sbatch=("--gpus-per-node 1",)), None, ["--gpus-per-node=1"]),
        (Resources(mem="8G", sbatch=("--mem-per-gpu=1G",)), None, ["--mem-per-gpu=1G"]),
        (
            Resources(sbatch=("-C a --comment=b c", "--exclusive")),
            None,
            ["-Ca", "--comment=b c", "--exclusive"],
        ),
    ],
)
def test_resources_become_options(resources, constraint, expected):
    assert resources.options(constraint) == ["--ntasks-per-node=1", *expected]


@pytest.mark.parametrize(
    ("time", "seconds"),
    [("90", 5400), ("1:30", 90), ("2:00:01", 7201), ("1-2", 93600), ("1-0:1", 86460), ("0", None)],
)
def test_times_mean_what_slurm_means(time, seconds):
    assert Resources(time=time).time_s() == seconds


@pytest.mark.parametrize(
    "wrong",
    [
        {"time": "2h"},
        {"time": "5\n"},
        {"mem": "lots"},
        {"nodes": 0},
        {"qos": "a\n#SBATCH --exclusive"},
        {"account": "a\rb"},
        {"sbatch": ("--comment=a\ntouch pwned",)},
        {"sbatch": ("other.sh",)},
        {"sbatch": ("--comment='open",)},
    ],
)
def test_wrong_resources_are_refused(wrong):
    with pytest.raises(UsageError):
        Resources(**wrong)


def test_no_option_adds_a_line():
    with pytest.raises(UsageError, match="line break"):
        BatchScript(["--job-name=a\ntouch pwned"], []).text()
