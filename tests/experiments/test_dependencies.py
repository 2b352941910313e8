"""The Slurm lab keeps no accounts, so here scripts answer as a site that does."""

import os

import pytest

from rayjobs.errors import UsageError
from rayjobs.experiments.dependencies import find_parent


@pytest.fixture
def accounts(tmp_path, monkeypatch):
    answers = {"scontrol": "echo primary is UP", "squeue": "true", "sacct": 'cat "$0.rows"'}
    for program, line in answers.items():
        (tmp_path / program).write_text(f"#!/bin/sh\n{line}\n")
        (tmp_path / program).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    return (tmp_path / "sacct.rows").write_text


def test_a_later_try_counts_in_place_of_a_failed_job(accounts, tmp_path):
    accounts("7|FAILED|100|200|base\n9|COMPLETED|300|400|base\n10|FAILED|500|600|other\n")
    assert find_parent("base", tmp_path).succeeded()


def test_a_failure_among_jobs_that_ran_together_is_an_error(accounts, tmp_path):
    accounts("7_1|CANCELLED by 0|100|200|base\n9|COMPLETED|150|400|base\n")
    with pytest.raises(UsageError, match="job 7 ended as CANCELLED"):
        find_parent("base", tmp_path)
