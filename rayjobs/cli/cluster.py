"""`rayjobs cluster` and `dashboard`: start, grow, list, reach and end Ray clusters on Slurm."""

import getpass
import shutil
import socket
from typing import Annotated

from typer import Argument, Exit, Option

from rayjobs.cli import COMMANDS, command, group, options
from rayjobs.cli.options import ClusterId, print_table
from rayjobs.cluster import registry, workers
from rayjobs.cluster.registry import choose_cluster, wait_until_ready
from rayjobs.console import counted, say
from rayjobs.errors import UsageError
from rayjobs.settings import suggestion
from rayjobs.slurm import queries

app = group("cluster", "Start, grow, list and end Ray clusters on Slurm.")

_COMMAND_TAKES_THE_REST = {"allow_interspersed_args": False}
Command = Annotated[
    list[str] | None,
    Argument(
        metavar="[COMMAND...]", help="Run this, such as `extract manifest.txt`, and end with its status."
    ),
]
IdleMinutes = Annotated[
    float,
    Option(
        min=0,
        metavar="N",
        envvar="RAYJOBS_IDLE_MINUTES",
        help="End after this long without a job; 0 is never.",
    ),
]
MaxRequeues = Annotated[
    int,
    Option(
        min=0,
        metavar="N",
        envvar="RAYJOBS_MAX_REQUEUES",
        help="How often to requeue for unfinished work; preemptions don't count.",
    ),
]
JoinTimeout = Annotated[
    float,
    Option(min=1, metavar="SECONDS", envvar="RAYJOBS_JOIN_TIMEOUT", help="How long a node may take to join."),
]
DryRun = Annotated[bool, Option("--dry-run", help="Print the batch script instead.")]
IDLE_MINUTES, MAX_REQUEUES, JOIN_TIMEOUT_S = 30, 20, 300


@app.command(context_settings=_COMMAND_TAKES_THE_REST)
def up(
    command: Command = None,
    nodes: options.Nodes = None,
    gpus: options.Gpus = None,
    gpu_type: options.GpuType = None,
    cpus: options.Cpus = None,
    mem: options.Mem = None,
    time: options.Time = None,
    qos: options.Qos = None,
    account: options.Account = None,
    partition: options.Partition = None,
    sbatch: options.Sbatch = None,
    profile: options.ProfileName = None,
    env: options.Env = None,
    idle_minutes: IdleMinutes = IDLE_MINUTES,
    max_requeues: MaxRequeues = MAX_REQUEUES,
    join_timeout: JoinTimeout = JOIN_TIMEOUT_S,
    wait: Annotated[bool, Option("--wait", help="Return only once the cluster is ready.")] = False,
    dry_run: DryRun = False,
) -> None:
    """Queue a cluster and print its id. By default: one node, 1 GPU, 8 CPUs, 32G, 24 h."""
    from rayjobs.cluster.batch.scripts import cluster_script
    from rayjobs.slurm.profiles import choose_profile
    from rayjobs.slurm.sbatch import Resources

    asked = Resources(nodes, gpus, gpu_type, cpus, mem, time, qos, account, partition, tuple(sbatch or ()))
    limits = [
        f"--idle-minutes={idle_minutes:g}",
        f"--max-requeues={max_requeues}",
        f"--join-timeout={join_timeout:g}",
    ]
    script = cluster_script(asked, choose_profile(profile), env, [*limits, *(command or ())])
    if dry_run:
        print(script.text(), end="")
        return
    cluster_id = script.submit()
    print(cluster_id, flush=True)
    say(f"Queued cluster {cluster_id}{queries.log_hint(cluster_id)}")
    if wait:
        registry.wait_until_ready(registry.choose_cluster(cluster_id))
        say(f"Cluster {cluster_id} is ready.")


@app.command()
def grow(
    jobs: Annotated[int, options.count("How many worker jobs, each on one node.")] = 1,
    gpus: options.Gpus = None,
    gpu_type: options.GpuType = None,
    cpus: options.Cpus = None,
    mem: options.Mem = None,
    time: options.Time = None,
    qos: options.Qos = None,
    account: options.Account = None,
    partition: options.Partition = None,
    sbatch: options.Sbatch = None,
    profile: options.ProfileName = None,
    env: options.Env = None,
    cluster: ClusterId = None,
    join_timeout: JoinTimeout = JOIN_TIMEOUT_S,
    dry_run: DryRun = False,
) -> None:
    """Queue jobs that join a cluster as they start, and print their ids. Each: 1 GPU, 8 CPUs, 32G, 24 h."""
    from rayjobs.cluster.batch.scripts import worker_script
    from rayjobs.slurm.profiles import choose_profile
    from rayjobs.slurm.sbatch import Resources

    asked = Resources(1, gpus, gpu_type, cpus, mem, time, qos, account, partition, tuple(sbatch or ()))
    chosen = choose_cluster(cluster)
    script = worker_script(
        chosen.folder, asked, choose_profile(profile), env, [f"--join-timeout={join_timeout:g}"]
    )
    if dry_run:
        print(script.text(), end="")
        return
    for _ in range(jobs):
        print(script.submit(), flush=True)
    say(f"Queued {counted(jobs, 'worker job')} for cluster {chosen.id}.")


@app.command()
def shrink(
    jobs: Annotated[int | None, options.count("How many worker jobs. [default: all]")] = None,
    cluster: ClusterId = None,
) -> None:
    """End jobs of `grow`: queued ones first, then running ones, which finish the work in hand."""
    chosen = choose_cluster(cluster)
    cancelled, draining = workers.shrink(chosen, jobs)
    say(f"Cluster {chosen.id}: {counted(cancelled, 'worker job')} cancelled, {draining} draining.")


@app.command("list")
def list_clusters() -> None:
    """Show your clusters, queued ones too."""
    clusters = registry.find_clusters()
    rows = [
        (c.id, c.state, c.job.node_list or c.job.node_count, c.job.time_left, _dashboard(c), _workers(c))
        for c in clusters
    ]
    titles = "ID", "STATE", "NODES", "TIME LEFT", "DASHBOARD", "WORKERS"
    print_table(titles, rows, if_empty="You have no cluster.")
    for cluster in clusters:
        for job in (cluster.job, *cluster.workers):
            if job.is_held:
                say(f"{job.describe_hold()}.")


def _workers(cluster: registry.Cluster) -> str:
    running = sum(job.state == "RUNNING" for job in cluster.workers)
    queued = sum(job.state == "PENDING" and not job.is_held for job in cluster.workers)
    held = sum(job.is_held for job in cluster.workers)
    text = f"{running} running, {queued} queued" + (f", {held} held" if held else "")
    return text if cluster.workers else ""


def _dashboard(cluster: registry.Cluster) -> str:
    return f"http://{cluster.address.dashboard}" if cluster.address else ""


@app.command()
def down(
    ids: Annotated[list[str] | None, Argument(metavar="[ID]...", help="Needed if you have several.")] = None,
    cluster: ClusterId = None,
    every: Annotated[bool, Option("--all", help="End all your clusters.")] = False,
) -> None:
    """End a cluster with its jobs, and wait until it is gone."""
    wanted: list[str | None] = [*ids] if ids else [cluster]
    chosen = registry.find_clusters() if every else [registry.choose_cluster(one) for one in wanted]
    for one in chosen:
        registry.end_cluster(one)
        say(f"Cluster {one.id} has ended.")


@app.command(hidden=True, context_settings=_COMMAND_TAKES_THE_REST)
def serve(
    command: Command = None,
    idle_minutes: IdleMinutes = IDLE_MINUTES,
    max_requeues: MaxRequeues = MAX_REQUEUES,
    join_timeout: JoinTimeout = JOIN_TIMEOUT_S,
) -> None:
    """Be the cluster of this Slurm job. The batch script calls this."""
    from rayjobs.cluster.batch import server
    from rayjobs.cluster.batch.steps import ClusterLimits

    idle_s = idle_minutes * 60 or float("inf")
    raise Exit(server.serve(_spelt_out(command or []), idle_s, ClusterLimits(join_timeout, max_requeues)))


@app.command(hidden=True)
def join(cluster_id: str, join_timeout: JoinTimeout = JOIN_TIMEOUT_S) -> None:
    """Be a worker of that cluster. The batch script of `grow` calls this."""
    from rayjobs.cluster.batch import worker_job

    raise Exit(worker_job.join(cluster_id, join_timeout))


def _spelt_out(words: list[str]) -> list[str]:
    """A rayjobs command may leave out the word "rayjobs". Any other program runs as it is."""
    if not words or words[0] == "rayjobs":
        return words
    if words[0] in COMMANDS:
        return ["rayjobs", *words]
    if shutil.which(words[0]) is None:
        raise UsageError(
            f"'{words[0]}' is no command of rayjobs, and no program{suggestion(words[0], COMMANDS)}"
        )
    return words


@command(no_args_is_help=False)
def dashboard(
    cluster: ClusterId = None,
    port: Annotated[int, Option(min=1, max=65535, metavar="N", help="The port on your own machine.")] = 8265,
    relay: Annotated[
        bool, Option("--relay", help="Where a firewall is in the way: pass the traffic through srun.")
    ] = False,
) -> None:
    """Print the dashboard's address, its token, and the ssh line that reaches it."""
    from rayjobs.cluster import relay as relaying
    from rayjobs.slurm.network import answers

    chosen = wait_until_ready(choose_cluster(cluster))
    assert chosen.address
    listener = socket.create_server(("127.0.0.1", 0)) if relay else None
    address = f"127.0.0.1:{listener.getsockname()[1]}" if listener else chosen.address.dashboard
    print(f"Address:  http://{address}")
    print(f"Token:    {chosen.folder.token()}")
    if not listener and not answers(address):
        print(f"Relay:    rayjobs dashboard --cluster {chosen.id} --relay")
        print("This host can't reach that address. The relay goes through Slurm, and prints its own tunnel.")
        return
    print(f"Tunnel:   ssh -N -L {port}:{address} {getpass.getuser()}@{socket.getfqdn()}")
    print(f"With the tunnel running on your own machine, open http://localhost:{port} and paste the token.")
    if listener:
        print("Relaying until Ctrl-C.", flush=True)
        relaying.relay(listener, chosen.id, chosen.address)
