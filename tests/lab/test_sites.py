"""What real sites do: a busy controller, a long queue, and jobs that are submitted from jobs."""

import os
import re
import shutil
import sys

import pytest

from tests.support import training
from tests.support.commands import RAYJOBS

TIMED_OUT = "echo 'error: Socket timed out on send/recv operation' >&2; exit 1"


def wrap(folder, program, lines):
    """The variables under which `lines` run before Slurm's real program does. It is in $real."""
    (path := folder / "bin" / program).parent.mkdir(exist_ok=True)
    path.write_text(f'#!/bin/bash\nreal={shutil.which(program)}\n{lines}\nexec $real "$@"\n')
    path.chmod(0o755)
    return {"PATH": os.pathsep.join([str(path.parent), os.path.dirname(sys.executable), *os.get_exec_path()])}  # noqa: PTH120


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
