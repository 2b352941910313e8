"""`rayjobs submit`: launch one run."""

import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from rayjobs.cli import command
from rayjobs.cli import options as asks
from rayjobs.experiments.runs import Backend, Run
from rayjobs.slurm.profiles import choose_profile
from rayjobs.slurm.sbatch import Resources


@command(no_args_is_help=True, context_settings={"allow_interspersed_args": False})
def submit(
    script: Annotated[str, Argument(metavar="SCRIPT", help="A .py file, a shell script or a program.")],
    arguments: Annotated[
        list[str] | None,
        Argument(metavar="ARGS", help="Passed on untouched, but {output_dir} becomes the run's folder."),
    ] = None,
    on: Annotated[
        Backend | None, Option(help="Where to run. [default: slurm where a controller answers, else local]")
    ] = None,
    name: Annotated[
        str | None, Option("--name", "-J", metavar="NAME", help="Of the run, its folder and its job.")
    ] = None,
    nodes: asks.Nodes = None,
    gpus: asks.Gpus = None,
    gpu_type: asks.GpuType = None,
    cpus: asks.Cpus = None,
    mem: asks.Mem = None,
    time: asks.Time = None,
    qos: asks.Qos = None,
    account: asks.Account = None,
    partition: asks.Partition = None,
    sbatch: asks.Sbatch = None,
    profile: asks.ProfileName = None,
    env: asks.Env = None,
    runs_dir: Annotated[
        Path, Option(envvar="VL_EXP_DIR", metavar="DIR", help="Holds a folder for each run; or VL_EXP_DIR.")
    ] = Path("runs"),
    snapshot: Annotated[bool, Option(help="Run a copy of the code as it is now.")] = True,
    snapshot_limit: Annotated[float, Option(min=0, metavar="MIB", help="Refuse a larger snapshot.")] = 200,
    after: Annotated[
        list[str] | None, Option(metavar="NAME", help="Start once this run has succeeded. Repeatable.")
    ] = None,
    torchrun: Annotated[
        bool, Option("--torchrun", help="Start a process for each GPU of each node.")
    ] = False,
    cluster: Annotated[str | None, Option(metavar="ID", help="Run on this Ray cluster.")] = None,
    attach: Annotated[
        bool, Option("--attach", help="Run on Ray, and let the script's ray.init() use that cluster.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the batch script, and stop.")] = False,
    wait: Annotated[bool, Option("--wait", help="Follow the log, and exit with the job's status.")] = False,
    drive: Annotated[
        bool, Option("--drive", hidden=True, help="Be the Ray job of the run in SCRIPT.")
    ] = False,
) -> None:
    """Launch SCRIPT on Slurm, on the running Ray cluster or here. Options go before SCRIPT."""
    from rayjobs.experiments import driver
    from rayjobs.experiments.submit import RunRequest, Submission

    if drive:
        raise Exit(driver.drive(Run(Path(script))))
    request = RunRequest(
        typed=["rayjobs", *sys.argv[1:]],
        program=script,
        arguments=arguments or (),
        backend=on,
        name=name,
        runs_dir=runs_dir,
        resources=Resources(
            nodes, gpus, gpu_type, cpus, mem, time, qos, account, partition, tuple(sbatch or ())
        ),
        profile=choose_profile(profile),
        env=env,
        after=after or (),
        torchrun=torchrun,
        snapshot_limit_mib=snapshot_limit if snapshot else None,
        cluster=cluster,
        attach=attach,
    )
    submission = Submission(request)
    if dry_run:
        sys.stdout.buffer.write(os.fsencode(submission.script.text()))
    else:
        raise Exit(submission.launch(wait))
