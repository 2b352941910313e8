"""`rayjobs ssim`: run a GPU test suite, or compare two videos."""

import json
import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option

from rayjobs.cli import group
from rayjobs.cli.options import ClusterId, finite
from rayjobs.console import say
from rayjobs.errors import RayjobsError, UsageError, VideoError
from rayjobs.process.environment import user_environment
from rayjobs.process.supervised import GRACE_S
from rayjobs.ssim.discovery import discover, remarks
from rayjobs.ssim.durations import Durations
from rayjobs.ssim.invocation import MODEL_VARIABLE, Invocation, suite_arguments
from rayjobs.ssim.logs import Logs, check_writable_file
from rayjobs.ssim.outcomes import Results
from rayjobs.ssim.packing import refuse_wider
from rayjobs.ssim.summary import print_plan, report

app = group("ssim", "Run a GPU test suite, or compare two videos.")


@app.command(no_args_is_help=True)
def run(
    suite: Annotated[Path, Argument(metavar="DIR", help="The folder with the test_*.py files.")],
    pytest_arguments: Annotated[
        list[str] | None, Argument(metavar="-- PYTEST_ARGS", help="For each pytest.")
    ] = None,
    list_tasks: Annotated[bool, Option("--list", help="Print the plan, a task a line, and stop.")] = False,
    test_file: Annotated[
        list[str] | None, Option(metavar="NAME", help="Run just this file. Repeatable.")
    ] = None,
    keyword: Annotated[str | None, Option("-k", "--keyword", metavar="EXPR", help="pytest's -k.")] = None,
    keep_going: Annotated[bool, Option("--keep-going", help="Continue after a failure.")] = False,
    timeout: Annotated[
        float | None, Option(min=0, callback=finite, help="Seconds after which a task fails; 0 for never.")
    ] = None,
    grace: Annotated[
        float, Option(min=0, callback=finite, help="Seconds from SIGTERM to SIGKILL.")
    ] = GRACE_S,
    gpus: Annotated[
        int | None, Option(min=1, help="Use this many GPUs; logical slots on a machine that has none.")
    ] = None,
    max_gpus: Annotated[int | None, Option(min=1, help="Refuse a task that needs more GPUs.")] = None,
    junit_xml: Annotated[
        Path | None, Option(metavar="FILE", help="Write one JUnit report of all tasks.")
    ] = None,
    log_dir: Annotated[
        Path | None, Option(metavar="DIR", help="For the tasks' logs; every node must see it.")
    ] = None,
    durations_file: Annotated[
        Path | None, Option(metavar="FILE", help="Remember the tasks' durations here.")
    ] = None,
    model_variable: Annotated[
        str, Option(metavar="NAME", help="The variable that names a task's model.")
    ] = MODEL_VARIABLE,
    full_quality: Annotated[bool, Option("--full-quality", help="Pass --ssim-full-quality.")] = False,
    reference_repo: Annotated[str | None, Option(metavar="R", help="Pass --ssim-reference-repo R.")] = None,
    skip_reference_download: Annotated[
        bool, Option("--skip-reference-download", help="Pass --skip-ssim-reference-download.")
    ] = False,
    bootstrap_mode: Annotated[bool, Option("--bootstrap-mode", help="Pass --ssim-bootstrap-mode.")] = False,
    local: Annotated[bool, Option("--local", help="Run on this machine, on an embedded Ray.")] = False,
    cluster: ClusterId = None,
    detach: Annotated[bool, Option("--detach", help="Leave the lane running on the cluster.")] = False,
) -> None:
    """Pack a pytest suite onto the GPUs, a task for each file and model, and stop at the first failure."""
    if pytest_arguments and "--" not in sys.argv:
        raise UsageError(f"unexpected argument {pytest_arguments[0]!r}; pytest's arguments go after `--`")
    tasks = discover(suite, test_file or ())
    refuse_wider(tasks, max_gpus, f"--max-gpus is {max_gpus}")
    refuse_wider(tasks, gpus, f"--gpus is {gpus}")
    durations = Durations(suite, full_quality=full_quality, file=durations_file)
    if list_tasks:
        print_plan(tasks, durations.read())
        return
    for_suite = suite_arguments(
        keyword=keyword,
        full_quality=full_quality,
        reference_repo=reference_repo,
        skip_reference_download=skip_reference_download,
        bootstrap_mode=bootstrap_mode,
    )
    invocation = Invocation(
        [*for_suite, *(pytest_arguments or ())], user_environment(), Path.cwd(), model_variable
    )
    if junit_xml:
        check_writable_file(junit_xml)

    from rayjobs.cluster.client import goes_to_cluster, hand_off, run_attached
    from rayjobs.cluster.session import ray_session

    if not (local or detach) and goes_to_cluster(cluster):
        raise Exit(run_attached(sys.argv[1:], "ssim", cluster))
    status = hand_off(sys.argv[1:], name="ssim", local=local, cluster=cluster, detach=detach)
    if status is not None:
        raise Exit(status)
    for remark in remarks(suite, tasks):
        say(remark)
    results, logs = Results(tasks, keep_going=keep_going), Logs(tasks, log_dir)
    with ray_session(local=local, gpus=gpus):
        from rayjobs.ssim.lane import Lane, Limits

        Lane(results, invocation, logs, Limits(gpus, timeout or None, grace), durations.read()).run()
        if not invocation.is_filtered:  # A part of a task says nothing of how long the whole takes.
            durations.remember(results.outcomes())
        report(results, logs, junit_xml)
    raise Exit(results.exit_status())


@app.command(no_args_is_help=True)
def compare(
    first: Annotated[Path, Argument(metavar="A", help="A video, such as the reference.")],
    second: Annotated[Path, Argument(metavar="B", help="A video of the same size and frame count.")],
    metric: Annotated[Literal["ms-ssim", "ssim"], Option(help="The measure of likeness.")] = "ms-ssim",
    min_mean: Annotated[
        float | None,
        Option("--min-mean", "--threshold", min=-1, max=1, help="Fail if the mean is below this."),
    ] = None,
    min_frame: Annotated[float | None, Option(min=-1, max=1, help="Fail if any frame is below this.")] = None,
    picture: Annotated[
        Path | None, Option(help="Write the worst frames beside their difference, as .png or .jpg.")
    ] = None,
    device: Annotated[Literal["cpu", "cuda"], Option(help="Where to compute.")] = "cpu",
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Compare two videos frame by frame, and fail if they are less alike than a threshold."""
    from rayjobs.ssim.compare import array_module, check_picture_name, compare_videos

    if picture:
        check_picture_name(picture)
    try:
        comparison = compare_videos(first, second, metric, array_module(device))
    except VideoError as error:
        raise UsageError(str(error)) from None
    shortfall = comparison.shortfall(min_mean, min_frame)
    print(json.dumps({**comparison.as_json(), "passed": not shortfall}) if as_json else comparison)
    if picture:
        comparison.write_picture(picture)
        print(f"Frame {comparison.worst_frame} of each, and their difference: {picture}", file=sys.stderr)
    if shortfall:
        raise RayjobsError(f"{first} and {second}: {shortfall}")
