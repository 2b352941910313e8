"""Queueing a cluster without a checkout: slurm/ray_cluster.slurm, with a site profile's choices."""

from rayjobs.cluster.deadline import WARNING_S
from rayjobs.cluster.environment import find_environment, own_environment, setup_lines
from rayjobs.cluster.profiles import Profile
from rayjobs.cluster.registry import MARK
from rayjobs.cluster.sbatch import BatchScript, Resources, command_line

_DEFAULTS = Resources(nodes=1, gpus=1, cpus=8, mem="32G", time="24:00:00")
_OPTIONS = (
    f"--job-name={MARK}",
    f"--comment={MARK}",
    f"--signal=B:USR1@{WARNING_S}",
    "--no-kill",
    "--requeue",
    "--open-mode=append",
)


def cluster_script(
    asked: Resources, profile: Profile, environment_name: str | None, serve_arguments: list[str]
) -> BatchScript:
    name = environment_name or profile.env
    environment = find_environment(name) if name else own_environment()
    serve = f"exec {environment.python} -P -m rayjobs cluster serve {command_line(serve_arguments)}"
    body = ["trap '' USR1", *setup_lines(profile, environment), serve]
    return BatchScript([*_OPTIONS, *profile.sbatch_options(asked, _DEFAULTS)], body)
