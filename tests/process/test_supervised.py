import os
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from rayjobs.errors import RayjobsError
from rayjobs.process.ports import ReservedPort
from rayjobs.process.supervised import Command, SupervisedProcess, shell_status
from tests.lane.processes import FAMILY, MEMBERS, family, is_alive, pid_of, wait_for_end
from tests.support.commands import wait_until

STUBBORN = FAMILY + "start_family('.'); be_stubborn('.', 'leader')"


def python(code, folder, *arguments):
    return Command([sys.executable, "-c", code, *arguments], dict(os.environ), folder, folder / "log")


def test_command_gets_its_arguments_variables_folder_and_log(tmp_path):
    (tmp_path / "log").write_text("before\n")
    script = 'printf "[%s]" "$@" "$ONLY" "$HOME"; pwd >&2; exit 7'
    argv = ["/bin/sh", "-c", script, "sh", "", "a b", "$(id)", os.fsdecode(b"\xff")]
    assert SupervisedProcess(Command(argv, {"ONLY": "this"}, tmp_path, tmp_path / "log")).wait() == 7
    assert (tmp_path / "log").read_bytes() == b"before\n[][a b][$(id)][\xff][this][]%b\n" % bytes(tmp_path)


@pytest.mark.parametrize(("program", "status"), [("./absent", 127), ("./log", 126)])
def test_program_that_cannot_start_fails_as_in_a_shell(tmp_path, program, status):
    assert SupervisedProcess(Command([program], {}, tmp_path, tmp_path / "log")).wait() == status
    assert f"cannot start {program}" in (tmp_path / "log").read_text()


def test_log_that_cannot_be_written_is_named(tmp_path):
    with pytest.raises(RayjobsError, match="absent/log: No such file"):
        SupervisedProcess(Command(["true"], {}, tmp_path, tmp_path / "absent/log"))


def test_signal_reaches_a_command_whose_owner_blocks_it(tmp_path):
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    try:
        process = SupervisedProcess(Command(["sleep", "600"], dict(os.environ), tmp_path))
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
    with process:
        assert process.wait(0) is None
        process.signal(signal.SIGUSR1)
        assert shell_status(process.wait(120)) == 128 + signal.SIGUSR1


def test_stop_warns_each_descendant_once_and_kills_only_after_the_grace(tmp_path):
    with SupervisedProcess(python(STUBBORN, tmp_path)) as process:
        members = family(tmp_path)
        process.stop(grace_s=600)
        notes = [tmp_path / f"{name}.terms" for name in MEMBERS]
        wait_until(lambda: all(note.exists() and note.read_text() for note in notes), "SIGTERM")
        assert all(map(is_alive, members.values()))
        assert [note.read_text() for note in notes] == ["TERM\n"] * 4
        process.stop(grace_s=0.1)
        assert process.wait() == -signal.SIGKILL
        assert not any(map(is_alive, members.values()))


def test_what_a_finished_command_leaves_behind_is_ended(tmp_path):
    assert SupervisedProcess(python(FAMILY + "start_family('.')", tmp_path)).wait() == 0
    assert not any(psutil.pid_exists(pid_of(tmp_path, name)) for name in MEMBERS[1:])


@pytest.mark.parametrize("victims", [["owner"], ["inner"], ["outer", "owner"]], ids="+".join)
def test_nothing_outlives_kill_9(tmp_path, victims):
    code = (
        "import os, sys; from rayjobs.process.supervised import *\n"
        "SupervisedProcess(Command([sys.executable, '-c', sys.argv[1]], dict(os.environ), '.')).wait()"
    )
    with subprocess.Popen([sys.executable, "-c", code, STUBBORN], cwd=tmp_path):
        members = family(tmp_path)
        above = dict(zip(["inner", "outer", "owner"], members["leader"].parents(), strict=False))
        for victim in victims:
            above[victim].kill()
        wait_for_end([*members.values(), *above.values()])


def test_port_is_neither_in_use_nor_reserved_by_another():
    with socket.create_server(("127.0.0.1", 0)) as server:
        busy, first = server.getsockname()[1], ReservedPort()
        with pytest.raises(RayjobsError, match="no free port"):
            ReservedPort([busy, first.number])
        first.release()
        second = ReservedPort([busy, first.number])
        assert second.number == first.number
        socket.create_server(("127.0.0.1", second.number)).close()
        second.release()
