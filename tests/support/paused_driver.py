"""`rayjobs`, of any release, with a driver that pauses in mid-video. Usage: paused_driver.py GATE ARGUMENT...

Before it records its fourth segment it creates the file GATE, and waits until that is removed. So a test's
signal finds the run unfinished, however busy the machine is.
"""

import json
import sys
import time
from itertools import count
from pathlib import Path

from rayjobs.cli.main import main

gate, segments, dumps = Path(sys.argv.pop(1)), count(1), json.dumps


def pause_and_dump(value, **options):
    if isinstance(value, dict) and value.get("event") == "segment" and next(segments) == 4:
        gate.touch()
        while gate.exists():
            time.sleep(0.05)
    return dumps(value, **options)


json.dumps = pause_and_dump
main()
