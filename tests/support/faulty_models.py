"""Models that go wrong as GPUs do. They run on the CPU, whichever logical GPU their actor holds."""

import os
import signal
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import ray.cloudpickle

from rayjobs.extract.job import load_for

STICKY = "CUDA failure 700: an illegal memory access was encountered ; GPU=0 ; hostname=node"
OUT_OF_MEMORY = "CUDA failure 2: out of memory ; GPU=0 ; hostname=node"
NO_DRIVER = "CUDA failure 35: CUDA driver version is insufficient for CUDA runtime version"
BUSY = "CUDA failure 46: CUDA-capable device(s) is/are busy or unavailable"
POISON_SIZE = (176, 120)

ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])


def sticky_error():
    raise RuntimeError(STICKY)


def bad_dependency():
    raise TypeError("open() got an unexpected keyword argument 'metadata_errors'")


def kill_9():
    os.kill(os.getpid(), signal.SIGKILL)


def hang():
    threading.Event().wait()


def wait_for(path):
    while not path.exists():
        time.sleep(0.05)


def freeze():
    os.kill(os.getpid(), signal.SIGSTOP)


@dataclass
class FaultyLoader:
    """`fault` strikes on frames of POISON_SIZE, or on any frame of the `broken_gpus`, `times` times."""

    log: Path
    fault: object = None
    times: int = 10**6
    broken_gpus: tuple = ()
    dead_gpus: tuple = ()
    small_gpus: tuple = ()  # They take one actor, and give any other the `refusal`.
    refusal: str = OUT_OF_MEMORY
    largest_batch: int = 10**6

    def lines(self, kind):
        rows = [line.split() for line in self.log.read_text().splitlines()] if self.log.exists() else []
        return [row[1:] for row in rows if row[0] == kind]

    def _note(self, *words):
        with self.log.open("a") as file:
            file.write(" ".join(map(str, words)) + "\n")

    def __call__(self, request, provider, batch_size, threads):
        gpu = os.environ.get("CUDA_VISIBLE_DEVICES") or "none"
        self._note("load", gpu, batch_size)
        if gpu in self.dead_gpus:
            raise RuntimeError(NO_DRIVER)
        if gpu in self.small_gpus and not self._take_only_place(gpu):
            raise RuntimeError(self.refusal)
        model = load_for(request, "cpu", batch_size, threads)
        detect_ends = model.pipeline.detect_ends

        def checked(window):
            for picture in (picture for interval in window for picture in interval.new):
                if batch_size > self.largest_batch:
                    raise RuntimeError(OUT_OF_MEMORY)
                is_exposed = picture.prepared.source_size == POISON_SIZE or gpu in self.broken_gpus
                if self.fault and is_exposed and len(self.lines("fault")) < self.times:
                    self._note("fault", gpu)
                    self.fault()
            detect_ends(window)

        model.pipeline.detect_ends = checked
        return model

    def _take_only_place(self, gpu):
        with suppress(FileExistsError):
            self.log.with_name(f"gpu-{gpu}-is-taken").mkdir()
            return True
        return False
