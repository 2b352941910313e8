"""`rayjobs submit`: make a run's folder, and hand its script to a back end."""

import os
import shlex
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from rayjobs.cluster import client
from rayjobs.cluster.jobs_api import JobsApi, Unreachable
from rayjobs.cluster.registry import wait_until_ready
from rayjobs.console import say
from rayjobs.errors import UsageError
from rayjobs.experiments.code import find_code
from rayjobs.experiments.dependencies import Parent, find_parent, wait_for
from rayjobs.experiments.driver import drive
from rayjobs.experiments.job_script import JobScript
from rayjobs.experiments.runs import Backend, Record, name_run
from rayjobs.experiments.snapshot import record_commit
from rayjobs.slurm.activation import find_environment
from rayjobs.slurm.batch_jobs import follow_job
from rayjobs.slurm.profiles import Profile
from rayjobs.slurm.queries import controller_answers
from rayjobs.slurm.sbatch import BatchScript, Resources, output_option
from rayjobs.storage.leases import Leases

_SLURM_ONLY = ("gpu_type", "mem", "qos", "account", "partition", "sbatch")


@dataclass(frozen=True)
class RunRequest:
    typed: Sequence[str]  # the whole command line
    program: str
    arguments: Sequence[str]
    backend: Backend | None
    name: str | None
    runs_dir: Path
    resources: Resources
    profile: Profile
    env: str | None
    after: Sequence[str]
    torchrun: bool
    snapshot_limit_mib: float | None  # None takes no snapshot
    cluster: str | None
    attach: bool = False


class Submission:
    """Making one checks all that can be checked, and writes nothing."""

    def __init__(self, request: RunRequest) -> None:
        self._request = request
        backend = _choose_backend(request)
        runs_dir = Path(os.path.realpath(os.path.expanduser(request.runs_dir)))  # noqa: PTH111
        self._run = run = name_run(runs_dir, request.name, request.program)
        self._parents = [find_parent(name, runs_dir) for name in request.after]
        env = request.env or request.profile.env
        code = find_code(request.program, run, request.snapshot_limit_mib, other_environment=bool(env))
        resources = _resources(request, backend)
        environment = find_environment(env)
        self._job = JobScript(
            run, backend, code, request.arguments, resources, request.profile, environment, request.torchrun
        )
        self._record = Record(
            backend,
            resources.nodes or 1,
            resources.gpus or 0,
            resources.cpus or 1,
            resources.time_s(),
            tuple(request.after),
            attach=request.attach,
        )
        self.script = BatchScript(
            self._sbatch_options() if backend is Backend.SLURM else [], self._job.body()
        )
        self._text = self.script.text()
        for argument in filter(code.left_behind, request.arguments):
            say(f"Warning: {argument} is not in the snapshot, where the run starts; give its absolute path")

    def launch(self, wait: bool) -> int:
        """The run's exit status if we wait for it, else 0."""
        if self._job.backend is Backend.SLURM:
            return self._on_slurm(wait)
        if self._job.backend is Backend.RAY and client.goes_to_cluster(self._request.cluster):
            return self._on_cluster(wait)
        with self._new_folder():
            say(f"{self._run.name}: running here, in {self._run.folder}")
        return drive(self._run)

    def _on_slurm(self, wait: bool) -> int:
        with self._new_folder():
            # Slurm can wait for its own jobs alone.
            wait_for(
                [parent.name for parent in self._parents if parent.runs_elsewhere], self._run.folder.parent
            )
            job_id = self.script.submit()
        self._announce(job_id, wait)
        try:
            return follow_job(job_id, self._run.name, self._run.log(), self._run.exit_status) if wait else 0
        except KeyboardInterrupt:
            say(f"\nThe job keeps running. Its log is {self._run.log()}; `scancel {job_id}` stops it.")
            raise

    def _on_cluster(self, wait: bool) -> int:
        cluster = client.cluster_for_work(self._request.cluster)
        with self._new_folder():
            cluster = wait_until_ready(cluster)
            assert cluster.address
            with suppress(Unreachable):  # The driver checks this too.
                nodes = JobsApi(cluster.address.dashboard, cluster.folder.token_path).nodes()
                self._record.require_room(
                    [one["resources_total"] for one in nodes if one["state"] == "ALIVE"]
                )
            arguments = ["submit", "--drive", str(self._run.folder)]
            job = client.submit(arguments, name=self._run.name, cluster=cluster.id)
        self._announce(job.id, wait)
        return client.follow(job) if wait else 0

    def _announce(self, job_id: str, wait: bool) -> None:
        self._run.save(replace(self._record, job_id=job_id))
        say(f"{self._run.name}: submitted as {self._job.backend.title()} job {job_id}, in {self._run.folder}")
        if not wait:
            print(job_id)

    @contextmanager
    def _new_folder(self) -> Iterator[None]:
        """An error in here frees the name."""
        run = self._run
        run.create()
        try:
            with Leases(run.state):  # tells --after that the run is on its way
                run.save(self._record)
                (run.folder / "cmd.txt").write_bytes(os.fsencode(shlex.join(self._request.typed) + "\n"))
                run.script.write_bytes(os.fsencode(self._text))
                record_commit(self._job.code.roots, run.folder)
                self._job.code.copy()
                yield
        except BaseException:
            shutil.rmtree(run.folder, ignore_errors=True)
            raise

    def _sbatch_options(self) -> list[str]:
        options = [
            f"--job-name={self._run.name}",
            output_option(self._run.folder, self._run.log().name),
            "--open-mode=append",  # a requeued job would wipe its log
            *self._request.profile.sbatch_options(self._request.resources),
        ]
        return [*options, *_dependency_options(self._parents, options)]


def _choose_backend(request: RunRequest) -> Backend:
    if request.cluster or request.attach:
        if request.backend not in (None, Backend.RAY):
            flag = "--cluster" if request.cluster else "--attach"
            raise UsageError(f"{flag} can't be combined with --on {request.backend}")
        return Backend.RAY
    return request.backend or (Backend.SLURM if controller_answers() else Backend.LOCAL)


def _resources(request: RunRequest, backend: Backend) -> Resources:
    asked = request.resources
    resources = asked.over(request.profile.resources)
    if backend is Backend.SLURM:
        return resources
    if unused := [f"--{name.replace('_', '-')}" for name in _SLURM_ONLY if getattr(asked, name)]:
        say(f"Not used outside Slurm: {', '.join(unused)}")
    if backend is Backend.LOCAL and (asked.nodes or 1) > 1:
        raise UsageError(f"a local run has one node, not {asked.nodes}: use --on slurm or --on ray")
    # A profile's time limit is for Slurm's scheduler, and should not end a run that Slurm never sees.
    return replace(resources, time=asked.time, nodes=1 if backend is Backend.LOCAL else resources.nodes)


def _dependency_options(parents: Sequence[Parent], options: Sequence[str]) -> list[str]:
    jobs = [job for parent in parents for job in parent.slurm_jobs]
    if not jobs:
        return []
    raw = [option.partition("=")[2] for option in options if option.startswith("--dependency=")]
    conditions = [f"afterok:{':'.join(jobs)}", *raw[-1:]]
    # Without the second option, the child of a failed job would stay in the queue for ever.
    return [f"--dependency={','.join(conditions)}", "--kill-on-invalid-dep=yes"]
