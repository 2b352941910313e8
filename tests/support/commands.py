"""Running `rayjobs` as a user does, and waiting for what it causes."""

import os
import subprocess
import sys
import time
from itertools import count
from pathlib import Path

import pytest

from rayjobs.cli.main import main

RAYJOBS = str(Path(sys.executable).with_name("rayjobs"))


def _options(arguments, env):
    environment = {**os.environ, **{name: str(value) for name, value in (env or {}).items()}}
    return {"args": [RAYJOBS, *map(str, arguments)], "env": environment, "text": True}


def rayjobs(*arguments, env=None, timeout=300, **options):
    """Run to the end. `env` adds to the test's environment."""
    return subprocess.run(**_options(arguments, env), capture_output=True, timeout=timeout, **options)


def run_in_process(arguments, interrupt_at=None):
    """A quick command's exit status. Ctrl-C comes just before its `interrupt_at`-th rename or removal."""
    changes = count(1)

    def interruptible(change):
        def call(*paths, **options):
            # A claim that this process left would stand for as long as the tests run.
            is_claim = Path(paths[0]).parent.name in ("claims", "holders")
            if not is_claim and next(changes) == interrupt_at:
                raise KeyboardInterrupt
            return change(*paths, **options)

        return call

    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as ended:
        for name in ("replace", "unlink"):
            patch.setattr(os, name, interruptible(getattr(os, name)))
        main([str(word) for word in arguments])
    return ended.value.code


def start_rayjobs(*arguments, env=None, gate=None, **options):
    """With a `gate`, it pauses in mid-video: see paused_driver.py."""
    settings = _options(arguments, env)
    if gate:
        settings["args"][:1] = [sys.executable, "-P", Path(__file__).with_name("paused_driver.py"), gate]
    return subprocess.Popen(**settings, **options)


def wait_until(condition, what, timeout_s=180):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return value


def require(available, reason):
    """Skip for want of a tool, except in CI, which installs them all."""
    if not available:
        (pytest.fail if os.environ.get("RAYJOBS_TEST_REQUIRE_TOOLS") else pytest.skip)(reason)
