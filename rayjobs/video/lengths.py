"""A program that prints the length in seconds of each video in a JSON list on its input, or null."""

import json
import sys

from rayjobs.errors import RayjobsError
from rayjobs.video.reader import probe

if __name__ == "__main__":
    for path in json.load(sys.stdin):
        try:
            length_s = probe(path).duration_s
        except RayjobsError:
            length_s = None
        print(json.dumps(length_s), flush=True)
