"""The time from a failed assertion in one of the lane's tasks to the SIGTERM of its last sibling.

It includes the failing pytest's own report and exit. The target is 2 s.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.support.harness import RAYJOBS, in_turns, new_parser, report
from rayjobs.cluster.session import embedded_ray

TARGET_S = 2.0
SIBLINGS = 3
FAILING = f"""
import pathlib, time

def test_fails():
    while len(list(pathlib.Path().glob("*.ready"))) < {SIBLINGS}:
        time.sleep(0.05)
    pathlib.Path("failed").write_text(repr(time.time()))
    assert False
"""
SIBLING = """
import os, pathlib, signal, time

def note_time(*_):
    pathlib.Path(__name__ + ".signalled").write_text(repr(time.time()))
    os._exit(1)

def test_waits():
    signal.signal(signal.SIGTERM, note_time)
    pathlib.Path(__name__ + ".ready").touch()
    time.sleep(120)
"""


def delay_s(ray_variables: dict[str, str]) -> float:
    with tempfile.TemporaryDirectory() as name:
        suite = Path(name)
        (suite / "test_failing.py").write_text(FAILING)
        for number in range(SIBLINGS):
            (suite / f"test_sibling{number}.py").write_text(SIBLING)
        env = {**os.environ, **ray_variables, "RAYJOBS_HOME": name}
        lane = subprocess.run(
            [*RAYJOBS, "ssim", "run", "."], cwd=suite, env=env, capture_output=True, text=True
        )
        signalled = [float(note.read_text()) for note in suite.glob("*.signalled")]
        if len(signalled) != SIBLINGS:
            sys.exit(f"not every sibling got SIGTERM:\n{lane.stdout}{lane.stderr}")
        return max(signalled) - float((suite / "failed").read_text())


def main() -> None:
    rounds = new_parser(__doc__, rounds=5).parse_args().rounds
    with embedded_ray(gpus=SIBLINGS + 1) as variables:
        samples = in_turns({"rayjobs": lambda: delay_s(variables)}, rounds)
    title = f"From a failure to the SIGTERM of the last of {SIBLINGS} siblings"
    report("fail_fast", title, "s", samples, lower_is_better=True)
    if (worst_s := max(samples["rayjobs"])) > TARGET_S:
        sys.exit(f"the slowest round took {worst_s:.2f} s, above the target of {TARGET_S:g} s")


if __name__ == "__main__":
    main()
