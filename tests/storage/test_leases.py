import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from threading import Barrier

from rayjobs.storage.leases import Leases, claimed_keys
from tests.support.commands import wait_until

HOLD_AND_DIE = """
import os, pathlib, sys
from rayjobs.storage.leases import Leases
leases = Leases(pathlib.Path(sys.argv[1])).__enter__()
assert all(leases.acquire(key) for key in sys.argv[2:])
os.kill(os.getpid(), 9)
"""


def leave_claims(folder, *keys):
    assert subprocess.run([sys.executable, "-c", HOLD_AND_DIE, folder, *keys]).returncode == -9


def test_a_living_holder_keeps_its_claim_until_it_lets_go(tmp_path):
    with Leases(tmp_path) as first, Leases(tmp_path) as second:
        assert first.acquire("a/../b") and not second.acquire("a/../b")
        assert claimed_keys(tmp_path) == {"a/../b"}
        first.release("a/../b")
        assert second.acquire("a/../b")
    assert [path for path in tmp_path.rglob("*") if not path.is_dir()] == []


def test_exactly_one_heir_replaces_a_dead_holder_of_this_host_at_once(tmp_path):
    keys = [str(number) for number in range(200)]
    leave_claims(tmp_path, *keys)
    assert claimed_keys(tmp_path) == set()
    together = Barrier(4)

    def inherit(leases):
        together.wait()
        return [key for key in keys if leases.acquire(key)]

    with ExitStack() as stack, ThreadPoolExecutor(4) as threads:
        heirs = [stack.enter_context(Leases(tmp_path)) for _ in range(4)]
        won = list(threads.map(inherit, heirs))
        assert sorted(key for share in won for key in share) == sorted(keys)
        assert all(heir.holds(key) for heir, share in zip(heirs, won, strict=True) for key in share)


def test_a_silent_holder_elsewhere_is_replaced_after_a_lease_whatever_its_clock(tmp_path):
    leave_claims(tmp_path, "a")
    (holder,) = (tmp_path / "holders").iterdir()
    holder.write_text(json.dumps({**json.loads(holder.read_text()), "pid_space": "another host"}))
    os.utime(holder, (2**32, 2**32))
    with Leases(tmp_path, lease_s=0.5) as heir:
        assert not heir.acquire("a")
        wait_until(lambda: heir.acquire("a"), "the lease to end")


def test_a_holder_that_was_replaced_knows_it_and_leaves_the_claim_alone(tmp_path):
    with Leases(tmp_path, lease_s=10**4) as late, Leases(tmp_path, lease_s=0.5) as heir:
        claim = late.acquire("a")
        wait_until(lambda: heir.acquire("a"), "the lease to end")
        assert not claim.stands() and not late.holds("a")
        late.release("a")
        assert heir.holds("a")


def test_a_living_holder_whose_clock_is_far_behind_keeps_its_claim(tmp_path):
    with Leases(tmp_path, lease_s=10**4) as behind, Leases(tmp_path) as other:
        behind.acquire("a")
        os.utime(tmp_path / "holders" / behind.holder, (0, 0))
        other.sweep()
        assert not other.acquire("a") and behind.holds("a")


def test_a_sweep_removes_only_what_the_dead_left(tmp_path):
    leave_claims(tmp_path, "dead")
    (elsewhere := tmp_path / "holders/elsewhere").write_text("[]")
    with Leases(tmp_path, lease_s=1) as sweeper:
        wait_until(lambda: sweeper.sweep() or not elsewhere.exists(), "the silent holder to be swept")
    leave_claims(tmp_path, "dead")
    with Leases(tmp_path) as sweeper, Leases(tmp_path) as other:
        other.acquire("alive")
        sweeper.sweep()
        assert other.holds("alive")
        assert [len(list((tmp_path / name).iterdir())) for name in ("claims", "holders")] == [1, 2]
