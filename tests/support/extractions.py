"""Fixtures that run an extraction on the shared Ray."""

from contextlib import nullcontext

import pytest
import ray

from rayjobs.engine.job import RunOptions
from rayjobs.extract import job
from rayjobs.extract.request import Hardware, Request
from rayjobs.inputs.manifest import read_manifest
from rayjobs.models.catalogue import resolve
from rayjobs.pose.options import PoseOptions, Sampling
from tests.support.commands import rayjobs, wait_until
from tests.support.corpora import QUICK


@pytest.fixture
def extract(shared_ray, marker_model):
    """The command, on the shared Ray."""

    def run_command(manifest, out, *options, status=0, env=None):
        arguments = (
            "extract",
            manifest,
            "--out",
            out,
            "--model",
            marker_model,
            "--workers",
            1,
            *QUICK,
            *options,
        )
        done = rayjobs(*arguments, env=env or shared_ray.env)
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run_command


@pytest.fixture
def drive(shared_ray, marker_model):
    """The driver, in this process, on logical GPUs."""

    def run_driver(
        videos,
        out,
        loader,
        workers=1,
        segment_frames=None,
        drain=None,
        watcher=None,
        per_gpu=1,
        free_gpus=4,
        **fields,
    ):
        wait_until(lambda: ray.available_resources().get("GPU") == free_gpus, "earlier actors to leave")
        sampling = Sampling(options=PoseOptions(detect_resolution=128))
        hardware = Hardware("cuda", workers_per_gpu=per_gpu)
        run = RunOptions(workers, segment_frames, **fields)
        request = Request(out, resolve(marker_model), sampling=sampling, hardware=hardware, run=run)
        watching = {"watcher": watcher} if watcher else {}
        return job.extract(
            request, read_manifest(videos), nullcontext, drain=drain, loader=loader, **watching
        )

    return run_driver
