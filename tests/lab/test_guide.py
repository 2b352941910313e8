"""The guide to Slurm, as it is written."""

import re

import pytest

from rayjobs.settings import cache_dir
from tests.support.guides import GUIDES, follow

_VARYING = (
    r"(?<=[Cc]luster )\d+|(?<=slurm-)\d+|^\d+(?=$| +ready)|\d+(?= +succeeded)",  # the cluster's id
    r"(?<=extract-manifest-)\w+",
    r"n\[.*\] +[\d:]+",  # its nodes, and the time left
    r"10\.88\.0\.\d:\d+",
    r"\w{3} \d\d \d\d:\d\d",
)


def tidy(output):
    # Which of these it prints depends on how soon Slurm starts the job.
    output = re.sub(r"Cluster \d+ is \w+; waiting for it\.\n", "", output)
    output = re.sub(r"(?<=Token:).*", "", output)
    return re.sub("|".join(_VARYING), "#", output, flags=re.MULTILINE)


@pytest.mark.usefixtures("holistic_model", "samples")
def test_the_guide_runs_as_written(slurm_lab, tmp_path):
    def shell(words, folder):
        return slurm_lab.run(*words, cwd=folder, env={"RAYJOBS_CACHE": cache_dir()})

    follow(GUIDES / "slurm-corpus.md", tmp_path, shell, tidy)
