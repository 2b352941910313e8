"""A family of processes that is hard to end, and ways to watch it."""

import json

import psutil

from tests.support.commands import wait_until

# Defines start_family(folder): a child, a child in its own session and a double-forked daemon, all deaf to
# SIGTERM but for a note of it. Each announces itself in a file.
FAMILY = """
import json, os, pathlib, signal, time

def announce(folder, name):
    note = pathlib.Path(folder, name + ".tmp")
    note.write_text(json.dumps({"pid": os.getpid(), "parent": os.getppid()}))
    note.rename(note.with_suffix(".json"))

def be_stubborn(folder, name):
    def note_signal(*_):
        with open(os.path.join(folder, name + ".terms"), "a") as file:
            file.write("TERM\\n")
    signal.signal(signal.SIGTERM, note_signal)
    announce(folder, name)
    for _ in range(6000):
        time.sleep(0.1)
    os._exit(0)

def start_family(folder):
    for name in ("child", "session", "daemon"):
        if os.fork() == 0:
            if name != "child":
                os.setsid()
            if name == "daemon" and os.fork():
                os._exit(0)
            be_stubborn(folder, name)
    while not all(os.path.exists(f"{folder}/{name}.json") for name in ("child", "session", "daemon")):
        time.sleep(0.02)
"""
MEMBERS = ("leader", "child", "session", "daemon")


def family(folder):
    """The processes by name, once the leader too has announced itself."""
    wait_until((folder / "leader.json").exists, "the family to start")
    return {name: psutil.Process(pid_of(folder, name)) for name in MEMBERS}


def pid_of(folder, name):
    return json.loads((folder / f"{name}.json").read_text())["pid"]


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_for_end(processes):
    processes = list(processes)
    wait_until(lambda: not any(map(is_alive, processes)), "every process to end")
