"""The options of the commands that ask Slurm for resources."""

from typing import Annotated

from typer import Option

Nodes = Annotated[int | None, Option("--nodes", "-n", "-N", min=1, metavar="N", help="How many nodes.")]
Gpus = Annotated[int | None, Option("--gpus", "-g", min=0, metavar="N", help="GPUs on each node.")]
GpuType = Annotated[str | None, Option("--gpu-type", metavar="TYPE", help="The kind of GPU, such as V100.")]
Cpus = Annotated[int | None, Option("--cpus", "-c", min=1, metavar="N", help="CPUs on each node.")]
Mem = Annotated[str | None, Option("--mem", metavar="SIZE", help="Memory on each node, such as 32G.")]
Time = Annotated[
    str | None, Option("--time", "-t", metavar="TIME", help="Minutes, HH:MM:SS or DAYS-HH:MM:SS.")
]
Qos = Annotated[str | None, Option("--qos", metavar="NAME", help="Slurm's quality of service.")]
Account = Annotated[str | None, Option("--account", "-A", metavar="NAME", help="The account to charge.")]
Partition = Annotated[str | None, Option("--partition", "-p", metavar="NAME", help="Slurm's partition.")]
Sbatch = Annotated[
    list[str] | None,
    Option("--sbatch", metavar="OPTION", help="A raw option, as in --sbatch=--exclusive. Repeatable."),
]
ProfileName = Annotated[
    str | None,
    Option("--profile", metavar="NAME", help="A site profile of rayjobs.toml; else the one for this host."),
]
Env = Annotated[
    str | None,
    Option("--env", metavar="NAME", help="A conda environment's name, or an environment's folder."),
]
