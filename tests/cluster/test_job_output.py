"""A command's output on its way from the cluster to the user."""

import subprocess
import sys

import pytest

from rayjobs.cluster.jobs import Job, JobRequest

RUN = """
import os, pathlib, sys
from rayjobs.cluster import job_entry, jobs
job_entry._environment = lambda *_: os.environ
job_entry._is_draining = lambda _: False
sys.exit(job_entry.run(jobs.Job(pathlib.Path(sys.argv[1]))))
"""


@pytest.mark.parametrize(
    ("is_full", "resume", "status"), [(False, False, 0), (True, False, 1), (True, True, 0)]
)
def test_a_table_that_the_disk_cut_short_is_a_failure(tmp_path, is_full, resume, status):
    job = Job(tmp_path / "jobs" / "clips")
    job.create(JobRequest(["echo", "video,start,end"], str(tmp_path), {}, resume))
    if is_full:
        job.stdout.unlink(missing_ok=True)
        job.stdout.symlink_to("/dev/full")
    assert subprocess.run([sys.executable, "-c", RUN, job.path], capture_output=True).returncode == status
    assert ("could not be written" in job.stderr.read_text()) == bool(status)
