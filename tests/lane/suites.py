"""Small suites for the lane, whose tests tell what they see and wait to be told to go on."""

import json
import re
import textwrap

from tests.lane.processes import FAMILY
from tests.support.commands import wait_until

# Third-party plugins would take longer to load than these tests take to run.
QUICK = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}

TOOLS = """
import contextlib, fcntl, socket, sys

NOTES = pathlib.Path(__file__).with_name("notes")

def tell(name):
    facts = {"env": dict(os.environ), "cwd": os.getcwd(), "argv": sys.orig_argv, "host": socket.gethostname(),
             "pid": os.getpid(), "group": os.getpgrp()}
    with open(NOTES / "told", "a") as file:
        file.write(json.dumps({"name": name, **facts}) + "\\n")
    (NOTES / name).touch()

def await_note(*names):
    deadline = time.monotonic() + 300
    while not all((NOTES / name).exists() for name in names):
        assert time.monotonic() < deadline
        time.sleep(0.02)

@contextlib.contextmanager
def holding_gpus():
    "Fails if another task has one of this task's GPUs, or its port."
    with contextlib.ExitStack() as stack:
        for gpu in os.environ["CUDA_VISIBLE_DEVICES"].split(","):
            lock = stack.enter_context(open(NOTES / f"{socket.gethostname()}-gpu{gpu}", "w"))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        stack.enter_context(socket.create_server((os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))))
        yield
"""


class Suite:
    def __init__(self, folder):
        self.folder = folder
        self.notes = folder / "notes"
        self.notes.mkdir(parents=True)
        (folder / "tools.py").write_text(FAMILY + TOOLS)
        (folder / "pytest.ini").write_text("[pytest]\naddopts = -p no:cacheprovider\n")

    def add(self, name, body="pass", gpus=1, models=()):
        """test_NAME.py, whose one test tells of itself by its model or NAME, and then runs `body`."""
        own_name = "os.environ['FASTVIDEO_SSIM_MODEL_ID']" if models else repr(name)
        (self.folder / f"test_{name}.py").write_text(
            "import os, signal, pytest\n"
            "from tools import NOTES, await_note, be_stubborn, holding_gpus, start_family, tell\n"
            f"REQUIRED_GPUS = {gpus}\n"
            f"MODEL_TO_PARAMS = {dict.fromkeys(models)!r}\n"
            f"def test_{name}_video():\n"
            "    with holding_gpus():\n"
            f"        tell({own_name})\n"
            f"{textwrap.indent(body, ' ' * 8)}\n"
        )

    def told(self):
        """What each test saw, in the order in which they began."""
        told = self.notes / "told"
        return [json.loads(line) for line in told.read_text().split("\n")[:-1]] if told.exists() else []

    def await_told(self, count):
        wait_until(lambda: len(self.told()) >= count, f"{count} tests to begin")
        return self.told()

    def note(self, name):
        (self.notes / name).touch()


def rows(summary):
    """The summary's status and exit code by task name."""
    found = re.findall(r"^(\w+) +(test_\S+) +gpus=\d+ +exit=(\S+) +time=", summary, re.MULTILINE)
    return {name: (status, exit_code) for status, name, exit_code in found}
