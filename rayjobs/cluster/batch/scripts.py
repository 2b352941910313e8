"""The batch scripts of `cluster up` and `cluster grow`."""

from rayjobs.cluster.folder import ClusterFolder
from rayjobs.cluster.registry import MARK
from rayjobs.slurm.activation import find_environment, own_environment, setup_lines
from rayjobs.slurm.deadline import WARNING_S
from rayjobs.slurm.profiles import Profile
from rayjobs.slurm.sbatch import BatchScript, Resources, command_line

_DEFAULTS = Resources(nodes=1, gpus=1, cpus=8, mem="32G", time="24:00:00")
_OPTIONS = (f"--signal=B:USR1@{WARNING_S}", "--requeue", "--open-mode=append")


def cluster_script(asked: Resources, profile: Profile, env: str | None, arguments: list[str]) -> BatchScript:
    options = [f"--job-name={MARK}", f"--comment={MARK}", "--no-kill", *_OPTIONS]
    return BatchScript(
        [*options, *profile.sbatch_options(asked, _DEFAULTS)], _body(profile, env, ["serve", *arguments])
    )


def worker_script(
    cluster: ClusterFolder, asked: Resources, profile: Profile, env: str | None, arguments: list[str]
) -> BatchScript:
    options = [f"--dependency=after:{cluster.id}", *_OPTIONS, *profile.sbatch_options(asked, _DEFAULTS)]
    # These come last, since they must win: the name is how the cluster finds its workers.
    options += ["--nodes=1", f"--job-name={cluster.worker_name}"]
    return BatchScript(options, _body(profile, env, ["join", *arguments, cluster.id]))


def _body(profile: Profile, env: str | None, arguments: list[str]) -> list[str]:
    name = env or profile.env
    environment = find_environment(name) if name else own_environment()
    command = f"exec {environment.python} -P -m rayjobs cluster {command_line(arguments)}"
    return ["trap '' USR1", *setup_lines(profile, environment), command]
