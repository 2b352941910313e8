"""`rayjobs queue`: run a folder of configs."""

import json
import os
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Exit, Option

from rayjobs.cli import group
from rayjobs.cli.options import finite
from rayjobs.errors import UsageError
from rayjobs.storage.caches import refresh_from_root

app = group("queue", "Run a folder of configs.")

Folder = Annotated[Path, Argument(metavar="FOLDER", help="Where the .yaml and .yml files are dropped.")]
DEFAULT_FOLDER = Path("yamls_run")


def _option(name: str, summary: str, **settings: Any) -> Any:
    """An option that also answers to its spelling with underscores."""
    return Option(*dict.fromkeys([f"--{name}", f"--{name.replace('-', '_')}"]), help=summary, **settings)


def _share(gpus: float | None) -> float | None:
    if gpus is not None and not (0.01 <= gpus < 1 or (gpus >= 1 and gpus.is_integer())):
        raise BadParameter(f"{gpus:g} is neither a whole number of GPUs nor a fraction of one, from 0.01")
    return gpus


@app.command()
def run(
    folder: Folder = DEFAULT_FOLDER,
    command: Annotated[
        str | None, _option("command", "Another command, with {config}, {devices} and {name}.")
    ] = None,
    devices: Annotated[
        str | None, _option("devices", "Passed on as it is, such as 0,1. [default: 0]")
    ] = None,
    gpus_per_run: Annotated[
        float | None, _option("gpus-per-run", "Fill every GPU with Ray actors. May be 0.5.", callback=_share)
    ] = None,
    accelerator: Annotated[str | None, _option("accelerator", "Passed on.")] = None,
    wandb_config: Annotated[str | None, _option("wandb-config", "Passed on.")] = None,
    wandb_mode: Annotated[str | None, _option("wandb-mode", "Passed on.")] = None,
    num_workers: Annotated[str | None, _option("num-workers", "Passed on.")] = None,
    shuffle: Annotated[bool, _option("shuffle", "Take configs at random, not the oldest first.")] = False,
    single: Annotated[bool, _option("single", "End after one config.")] = False,
    forever: Annotated[bool, _option("forever", "Wait for more when the folder is empty.")] = False,
    settle_seconds: Annotated[
        float,
        _option("settle-seconds", "A file is whole once unchanged for so long.", min=0, callback=finite),
    ] = 3,
    start_on_idle: Annotated[bool, _option("start-on-idle", "First wait until the GPUs are idle.")] = False,
    idle_mib: Annotated[
        float, _option("idle-mib", "The most that an idle GPU holds.", min=0, callback=finite)
    ] = 10,
    idle_minutes: Annotated[
        float, _option("idle-minutes", "How long they must be idle.", min=0, callback=finite)
    ] = 30,
    local: Annotated[bool, _option("local", "With --gpus-per-run: use this machine's GPUs.")] = False,
    cluster: Annotated[str | None, _option("cluster", "With --gpus-per-run: use this cluster.")] = None,
    detach: Annotated[
        bool, _option("detach", "With --gpus-per-run: leave it running on the cluster.")
    ] = False,
) -> None:
    """Run each config of FOLDER once, with `python main_train.py --hp CONFIG --devices DEVICES`."""
    from rayjobs.cluster.client import hand_off
    from rayjobs.experiments.executors import LocalExecutor
    from rayjobs.experiments.queue.config import SUBMITTERS_PATH, Template
    from rayjobs.experiments.queue.idle import Idleness, wait_until_idle
    from rayjobs.experiments.queue.runner import QueueOptions, run_queue

    if devices is not None and gpus_per_run:
        raise UsageError("--devices pins one local runner, and --gpus-per-run fills a cluster: give just one")
    if (cluster or detach) and not gpus_per_run:
        raise UsageError("--cluster and --detach need --gpus-per-run")
    passed_on = {
        "accelerator": accelerator,
        "wandb_config": wandb_config,
        "wandb_mode": wandb_mode,
        "num_workers": num_workers,
    }
    template = Template.parse(command, passed_on)
    if folder == DEFAULT_FOLDER or forever:
        folder.mkdir(parents=True, exist_ok=True)
    options = QueueOptions(_existing(folder), template, shuffle, single, forever, settle_seconds)
    idleness = Idleness(idle_mib, idle_minutes) if start_on_idle else None
    if not gpus_per_run:
        if idleness:
            template.require_runnable()  # now, and not after hours of waiting
            wait_until_idle(idleness, devices)
        raise Exit(run_queue(options, [LocalExecutor()], "0" if devices is None else devices))
    os.environ.setdefault(SUBMITTERS_PATH, os.environ.get("PATH", ""))
    name = f"queue {options.root.name}"
    status = hand_off(sys.argv[1:], name=name, local=local, cluster=cluster, detach=detach, resume=True)
    if status is None:
        from rayjobs.experiments.queue.on_ray import run_on_ray

        status = run_on_ray(options, gpus_per_run, idleness, local)
    raise Exit(status)


@app.command()
def status(
    folder: Folder = DEFAULT_FOLDER,
    as_json: Annotated[bool, Option("--json", help="Print every config, as JSON.")] = False,
) -> None:
    """Show what is queued, running, finished and failed."""
    from rayjobs.experiments.queue.folder import describe, read_status

    stages = read_status(_existing(folder))
    print(json.dumps(stages, indent=2) if as_json else describe(stages))


def _existing(folder: Path) -> Path:
    refresh_from_root(folder)
    if not folder.is_dir():
        raise UsageError(f"{folder}: {'not a folder' if folder.exists() else 'no such folder'}")
    return folder.resolve()
