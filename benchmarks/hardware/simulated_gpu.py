"""How busy one actor keeps a SIMULATED H100, and the host's time a frame, beside the release faa2990.

The device computes nothing. Its streams, copies and networks take the times in tests/support/gpu_clock.py,
without using a core, and it gives the same answer for every frame: one person who stays in place.
The host's time is real: the CPU time of the threads that drive the networks, with the simulation's own.
Frames are on the device already. With --uploads, the decoding threads also upload and convert each one,
which takes the interpreter from the other threads. Those frames are small, so that two cores can copy them.
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.support.clips import signing_clip
from benchmarks.support.harness import ROOT, digits, new_parser, print_table, run, say
from benchmarks.support.networks import add_input_options, free_pair
from rayjobs.pose.options import PRESETS, usual_batch_size
from tests.support.release import SECOND_RELEASE, unpack_release

# Each is about five seconds of the device's time.
FRAMES = {"": 1536, "--fast": 9216, "--fastest": 24576}


def settings(preset: str, is_released: bool) -> dict[str, object]:
    """What each version's command chooses on a GPU."""
    lowest = "fp16" if is_released else "fp16-all"
    return {
        "preset": preset,
        "frames": FRAMES[preset],
        "precision": lowest if preset == "--fastest" else "fp32",
        "batch_size": 8 if is_released else usual_batch_size(PRESETS[preset]),
    }


def one_round(job: dict[str, object], package: Path) -> dict[str, float]:
    command = sys.executable, "-P", "-m", "benchmarks.hardware.simulated_step", json.dumps(job, default=str)
    return json.loads(run(*command, env={"PYTHONPATH": f"{package}:{ROOT}"}).splitlines()[-1])


def row(mode: str, name: str, rounds: list[dict[str, float]], released: list[dict[str, float]]) -> list[str]:
    median = {key: statistics.median(one[key] for one in rounds) for key in rounds[0]}
    share = median["host_ms"] / statistics.median(one["host_ms"] for one in released)
    idle = 1 - median["busy"] - median["starved"]
    shares = (f"{value:.0%}" for value in (median["busy"], max(idle, 0), median["starved"]))
    host = f"{median['host_ms']:.3f}", f"{share:.2f}", f"{median['waits']:.2f}"
    return [mode or "default", name, digits(median["rate"]), *shares, *host]


def main() -> None:
    parser = new_parser(__doc__)
    add_input_options(parser, provider=False)
    parser.add_argument("--segment-frames", type=int, default=768, help="as of a video, or a part of one")
    parser.add_argument(
        "--segments-at-once", type=int, default=8, help="an actor has one more than its cores"
    )
    parser.add_argument("--uploads", action="store_true", help="add all but the decoding itself")
    options = parser.parse_args()

    clip = signing_clip(128, 72, 1, options.clip)
    pair = free_pair(options.standin, signing_clip(1280, 720, 1, options.clip))
    shared = {"model": pair.folder, "video": clip, "uploads": options.uploads}
    shared |= {"segment_frames": options.segment_frames, "segments_at_once": options.segments_at_once}
    idle = "idle for the host", "idle for frames"
    rows = [
        ["", "", "frames/s", "GPU busy", *idle, "host ms a frame", f"to {SECOND_RELEASE}", "waits a frame"]
    ]
    with tempfile.TemporaryDirectory() as folder:
        if not unpack_release(folder, SECOND_RELEASE):
            sys.exit(f"The repository's history is needed, for {SECOND_RELEASE}.")
        for preset in FRAMES:
            released, today = [], []
            for number in range(1, options.rounds + 1):
                say(f"{preset or 'default'}: round {number} of {options.rounds}")
                released.append(one_round(shared | settings(preset, is_released=True), Path(folder)))
                today.append(one_round(shared | settings(preset, is_released=False), ROOT))
            rows += [row(preset, SECOND_RELEASE, released, released), row(preset, "rayjobs", today, released)]
    print_table("A SIMULATED H100: only the host's times are measured", rows)


if __name__ == "__main__":
    main()
