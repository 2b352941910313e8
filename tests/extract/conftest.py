from contextlib import nullcontext

import pytest
import ray

from rayjobs.dataset.manifest import read_manifest
from rayjobs.extract import run
from rayjobs.extract.request import Hardware, Request, Sampling
from rayjobs.models.catalogue import resolve
from rayjobs.pose.options import PoseOptions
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
        hardware = Hardware("cuda", segment_frames=segment_frames, workers=workers, workers_per_gpu=per_gpu)
        request = Request(out, resolve(marker_model), sampling=sampling, hardware=hardware, **fields)
        watching = {"watcher": watcher} if watcher else {}
        return run.extract(
            request, read_manifest(videos), nullcontext, drain=drain, loader=loader, **watching
        )

    return run_driver
