"""rayjobs doctor: check this machine, and say how to mend what is wrong."""

from typing import Annotated, Literal

from typer import Exit, Option

from rayjobs.cli import new_app

app = new_app()


@app.command(no_args_is_help=False)
def doctor(
    provider: Annotated[Literal["cuda", "tensorrt"], Option(help="What each GPU must run.")] = "cuda",
) -> None:
    """Check Slurm, the shared folders, the models, and a real CUDA session and kernel on each GPU."""
    from rayjobs.cluster.checkup import check_everything

    has_failed = False
    for finding in check_everything(provider):
        has_failed |= finding.verdict == "FAIL"
        print(f"{finding.verdict:<5} {finding.subject}: {finding.text}", flush=True)
        if finding.remedy:
            print(f"      {finding.remedy}", flush=True)
    raise Exit(int(has_failed))
