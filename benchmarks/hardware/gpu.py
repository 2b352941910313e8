"""All that a short loan of a GPU should answer, in one run that needs neither Ray nor a network.

First the trained pair's poses are held to the CPU's on real clips. Then one actor's code runs each mode on
1080p with networks of the real size, beside the bare networks and the peers' loop. Every step has a process
of its own, so a crash or a hang costs only that row, and steps for which no time is left are named.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benchmarks.poses.agreement import compare
from benchmarks.support.clips import reference_path, signing_clip
from benchmarks.support.harness import ROOT, digits, hardware, print_table, say
from benchmarks.support.networks import Pair, add_input_options, real_size_pair, trained_pair
from rayjobs.hardware import visible_gpus
from rayjobs.pose.options import FAST as FAST_OPTIONS
from rayjobs.pose.options import FASTEST as FASTEST_OPTIONS
from rayjobs.pose.options import PoseOptions, usual_batch_size

CLIP_SECONDS = 900  # enough for a GPU that does 5,000 frames a second
FAST = asdict(FAST_OPTIONS) | {"batch_size": usual_batch_size(FAST_OPTIONS)}
FASTEST = asdict(FASTEST_OPTIONS) | {"precision": "fp16-all", "batch_size": usual_batch_size(FASTEST_OPTIONS)}
# In the order of their worth, since time may run out. A CPU runs the first two.
MODES: dict[str, dict[str, Any]] = {
    "default": {"batch_size": usual_batch_size(PoseOptions())},
    "--fastest": FASTEST,
    "--fastest --decoder auto": FASTEST | {"decoder": "auto"},
    "--fastest --layout nchw": FASTEST | {"layout": "nchw"},
    "--fastest --precision fp16": FASTEST | {"precision": "fp16"},
    "--fastest --batch-size 64": FASTEST | {"batch_size": 64},
    "--fast": FAST,
    "--layout nhwc": {"batch_size": usual_batch_size(PoseOptions()), "layout": "nhwc"},
    "--fastest --decoder nvdec": FASTEST | {"decoder": "nvdec"},
}
# A GPU ignores decoder scaling, so for a like comparison the CPU does too.
COMPARED = {
    "default": {},
    "--fastest": FASTEST | {"decoder_scaling": False},
    "--decoder nvdec": {"decoder": "nvdec"},
}
HARDWARE = ("batch_size", "decoder", "layout")
MIN_AGREEMENT = 0.9


class Steps:
    def __init__(self, provider: str, deadline: float, step_limit_s: float) -> None:
        self.provider, self._deadline, self._step_limit_s = provider, deadline, step_limit_s
        self.remarks: list[str] = []

    def run(self, label: str, step: str, pair: Pair, **job: Any) -> dict[str, Any] | None:
        """A function of gpu_steps.py. None, with a remark, if it gave no answer."""
        say(f"{label}...")
        mode = dict(job.pop("mode", {}))
        if job.get("provider", self.provider) == "cpu":
            mode["precision"] = "fp32"
        job["hardware"] = {name: mode.pop(name) for name in HARDWARE if name in mode}
        job["mode"] = mode
        text = json.dumps({"step": step, "model": pair.folder, "provider": self.provider, **job}, default=str)
        limit_s = min(self._step_limit_s, self._deadline - time.monotonic())
        command = [sys.executable, "-m", "benchmarks.hardware.gpu_steps", text]
        try:
            done = subprocess.run(
                command, cwd=ROOT, stdout=subprocess.PIPE, timeout=max(limit_s, 0), check=True
            )
        except subprocess.TimeoutExpired:
            self.remarks.append(f"{label}: out of time")
        except subprocess.CalledProcessError as error:
            self.remarks.append(f"{label}: failed with status {error.returncode}; its error is above")
        else:
            answer = json.loads(done.stdout.splitlines()[-1])
            self.remarks += (f"{label}: {warning}" for warning in answer.get("warnings", ()))
            return answer
        return None


def check_agreement(steps: Steps, pair: Pair, clips: list[Path]) -> None:
    rows = [["", "people", "found", "extra", "keypoints within 0.5% of the diagonal", "within 5%"]]
    with tempfile.TemporaryDirectory() as folder:
        for number, (name, mode) in enumerate(COMPARED.items()):
            if steps.provider == "cpu" and "decoder" in mode:
                continue
            ours, expected = Path(folder, f"{number}.npz"), Path(folder, f"cpu-{'detect_every' in mode}.npz")
            if not expected.exists():
                steps.run(
                    f"{name} on the CPU", "poses", pair, clips=clips, out=expected, provider="cpu", mode=mode
                )
            if expected.exists() and steps.run(
                f"{name}, compared", "poses", pair, clips=clips, out=ours, mode=mode
            ):
                near, far = (compare(expected, ours, share) for share in (0.005, 0.05))
                shares = (f"{_share(counts):.1%}" for counts in (near, far))
                rows.append([name, *(str(far[key]) for key in ("people", "found", "extra")), *shares])
                if _share(far) < MIN_AGREEMENT:
                    steps.remarks.append(f"{name}: its poses are not the CPU's, so its speed means nothing")
    print_table(f"Agreement with the CPU, {pair.label}, {steps.provider}", rows)


def _share(counts: Counter[str]) -> float:
    return counts["close"] / max(counts["points"], 1)


def check_damage(steps: Steps, pair: Pair) -> None:
    """`--decoder auto` can't be the default until NVDEC finds what the host finds."""
    for decoder in ("host",) if steps.provider == "cpu" else ("host", "nvdec"):
        if found := steps.run(f"damage, {decoder}", "damage", pair, mode={"decoder": decoder}):
            print(f"\n--decoder {decoder} refused {found['refused']} of {found['damaged']} damaged videos.")


def measure_speed(steps: Steps, pair: Pair, clip: Path, seconds: float) -> None:
    stages = ("detect", "pose", "wait", "other")
    rows = [["", "frames/s", "bare networks", "to the peers' loop", *stages, "cores decoding", "load"]]
    peers = steps.run("the peers' loop", "peers_loop", pair, clip=clip, seconds=seconds)
    if peers:
        rows.append(["the peers' loop", digits(peers["rate"]), *["-"] * (len(rows[0]) - 2)])
    device = hardware()
    for name, mode in list(MODES.items())[: 2 if steps.provider == "cpu" else None]:
        if found := steps.run(name, "speed", pair, clip=clip, seconds=seconds, mode=mode):
            rate, spent = found["rate"], found["seconds"]
            spent["other"] = spent["busy"] - sum(spent[stage] for stage in stages[:-1])
            rates = digits(rate), digits(found["bare_rate"]), f"{rate / peers['rate']:.2f}x" if peers else "-"
            shares = (f"{spent[stage] / spent['busy']:.0%}" for stage in stages)
            rows.append(
                [name, *rates, *shares, f"{spent['decode'] / spent['busy']:.1f}", f"{found['load_s']:.0f} s"]
            )
            device = ", ".join(filter(None, (found["gpu"], hardware())))
            say(" | ".join(rows[-1]))
    print_table(f"1080p, {pair.label}, {steps.provider} ({device})", rows)
    print(
        "\nShares are of the networks' thread. It may `wait` for frames; `other` is its work between batches."
    )


def main() -> None:
    started = time.monotonic()
    parser = argparse.ArgumentParser(description=__doc__)
    add_input_options(parser)
    parser.set_defaults(provider="cuda" if visible_gpus() else "cpu")
    parser.add_argument("--seconds", type=float, default=8, help="for which each mode is timed")
    parser.add_argument("--minutes", type=float, default=7.5, help="for the whole run")
    options = parser.parse_args()

    limit_s = 60 * options.minutes
    steps = Steps(options.provider, started + limit_s, limit_s / 3)
    clip = signing_clip(1920, 1080, CLIP_SECONDS, options.clip)
    real_clips = [path.absolute() for path in (options.clip, reference_path("real/three_people.mp4")) if path]
    check_agreement(steps, trained_pair(options.standin), real_clips)
    check_damage(steps, trained_pair(options.standin))
    measure_speed(steps, real_size_pair(options.standin), clip, options.seconds)
    print(f"\nIt took {time.monotonic() - started:.0f} s.", *steps.remarks, sep="\n")
    sys.exit(int(bool(steps.remarks)))


if __name__ == "__main__":
    main()
