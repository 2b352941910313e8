"""The loop that takes configs from the folder and keeps its executors busy with them."""

import os
import signal
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from rayjobs import signals
from rayjobs.console import say
from rayjobs.errors import UsageError
from rayjobs.experiments.executors import POLL_INTERVAL_S, Executor, ExecutorLost
from rayjobs.experiments.queue.arrivals import Arrivals
from rayjobs.experiments.queue.config import Template, read_config_name
from rayjobs.experiments.queue.folder import RUNNING, QueueFolder, configs_in, state_folder
from rayjobs.process.logs import last_lines
from rayjobs.process.supervised import GRACE_S, Command, describe_status
from rayjobs.storage.leases import Leases

MAX_DEATHS = 3
_LOOK_INTERVAL_S = 0.5
_MAX_LOOK_INTERVAL_S = 5.0
_SIGNAL_LAG_S = 1.0
_REASON_LOG_LINES = 20


@dataclass(frozen=True)
class QueueOptions:
    root: Path
    template: Template
    shuffle: bool
    single: bool
    forever: bool
    settle_s: float


def run_queue(
    options: QueueOptions, executors: Sequence[Executor], devices: str, env: Mapping[str, str] = os.environ
) -> int:
    """Work through the folder, and return the exit status."""
    with Leases(state_folder(options.root)) as leases, signals.restoring():
        received = signals.collect(*signals.ENDING, signal.SIGUSR1)
        runner = _Runner(options, leases, executors, devices, dict(env), received)
        try:
            runner.work()
        finally:
            runner.give_back()
        leases.sweep()
    say(f"{runner.finished} finished, {runner.failed} failed")
    if received:
        return os.EX_TEMPFAIL if received[0] == signal.SIGUSR1 else 130
    return 1 if runner.failed else 0


class _Runner:
    def __init__(
        self,
        options: QueueOptions,
        leases: Leases,
        executors: Sequence[Executor],
        devices: str,
        env: Mapping[str, str],
        received: list[int],
    ) -> None:
        self.finished = self.failed = 0
        self._options, self._leases, self._executors = options, leases, executors
        self._devices, self._env, self._signals = devices, env, received
        self._folder = QueueFolder(options.root, leases)
        self._arrivals = Arrivals(options.root, options.settle_s, options.shuffle)
        self._busy: dict[Executor, Path] = {}
        self._disowned: set[Executor] = set()
        self._others_beats: dict[str, int | None] = {}

    def work(self) -> None:
        look_at, interval_s = 0.0, _LOOK_INTERVAL_S
        while not self._signals:
            if self._collect() or time.monotonic() >= look_at:
                self._look()
                self._fill()
                if self._is_done():
                    return
                # A quiet folder on a shared file system is listed ever less often.
                expecting = self._arrivals and len(self._busy) < len(self._executors)
                interval_s = _LOOK_INTERVAL_S if expecting else min(1.1 * interval_s, _MAX_LOOK_INTERVAL_S)
                look_at = time.monotonic() + interval_s
            time.sleep(POLL_INTERVAL_S)

    def give_back(self) -> None:
        """Pass the signal on, a second one as SIGKILL, and return each config once its run has gone."""
        first = self._signals[0] if self._signals else signal.SIGTERM
        for executor in self._busy:
            executor.stop(GRACE_S, first)
        returned = []
        while self._busy:
            for executor, config in list(self._busy.items()):
                if self._signals.count(signal.SIGINT) > 1:
                    executor.stop(0, signal.SIGKILL)
                if _has_ended(executor):
                    del self._busy[executor]
                    if self._folder.holds(config):
                        self._folder.put_back(config)
                        returned.append(config.name)
            time.sleep(POLL_INTERVAL_S)
        # Said last, since after a hang-up there may be no terminal to say it to.
        for name in returned:
            say(f"{name}: interrupted, back in the queue")

    def _look(self) -> None:
        for executor, config in self._busy.items():
            # We were suspended or cut off for so long that another runner has it, or the user removed it.
            if executor not in self._disowned and not self._folder.holds(config):
                say(f"{config.name}: no longer this runner's, stopping it")
                self._disowned.add(executor)
                executor.stop(GRACE_S, signal.SIGTERM)
        for config in self._folder.abandoned():
            self._after_death(config, "its runner died")
        self._arrivals.look()

    def _fill(self) -> None:
        queued = self._arrivals.whole()
        free = [executor for executor in self._executors if executor not in self._busy]
        wanted = len(self._arrivals)
        for executor in free[wanted:]:
            executor.release()
        for executor in free[:wanted]:
            # Asked each time round, since an executor that was lost at its start must first be replaced.
            while executor not in self._busy and self._wants_more() and executor.ready():
                if (path := next(queued, None)) is None:
                    break
                if config := self._folder.claim(path):
                    self._start(executor, config)

    def _wants_more(self) -> bool:
        taken = self.finished + self.failed + len(self._busy)
        return not self._signals and not (self._options.single and taken)

    def _start(self, executor: Executor, config: Path) -> None:
        try:
            own_name = read_config_name(config)
        except UsageError as error:
            self._finish(config, str(error).replace(str(config), config.name, 1))
            return
        argv = self._options.template.argv(config, self._devices, own_name, self._folder.history(config).name)
        try:
            self._options.template.require_runnable()
            executor.start(Command(argv, self._env, Path.cwd(), config.with_suffix(".log")))
        except BaseException as error:
            self._folder.put_back(config)
            if not isinstance(error, ExecutorLost):
                raise
        else:
            self._busy[executor] = config
            say(f"{config.name}: started")

    def _collect(self) -> bool:
        """File the configs whose runs have ended, and say whether there were any."""
        before = len(self._busy)
        for executor, config in list(self._busy.items()):
            try:
                status: int | ExecutorLost | None = executor.poll()
            except ExecutorLost as error:
                status = error
            # Slurm signals the run along with us, perhaps a moment sooner. That is no failure of its config.
            if status in (-signal.SIGTERM, 128 + signal.SIGTERM) and not self._signals:
                time.sleep(_SIGNAL_LAG_S)
            if status is None or (self._signals and isinstance(status, int)):
                continue
            del self._busy[executor]
            self._disowned.discard(executor)
            if not self._folder.holds(config):
                self._folder.let_go(config)
            elif isinstance(status, ExecutorLost):
                self._after_death(config, str(status))
            else:
                self._finish(config, _reason(status, config.with_suffix(".log")) if status else None)
        return len(self._busy) < before

    def _after_death(self, config: Path, cause: str) -> None:
        deaths = self._folder.count_death(config)
        if deaths >= MAX_DEATHS:
            self._finish(config, f"gave up after {deaths} tries: {cause}")
        else:
            self._folder.put_back(config)
            say(f"{config.name}: {cause}, back in the queue")

    def _finish(self, config: Path, failure: str | None) -> None:
        place = self._folder.finish(config, failure)
        if failure:
            self.failed += 1
            say(f"{place.name}: failed: {failure.splitlines()[0]}; see {place.with_suffix('.txt')}")
        else:
            self.finished += 1
            say(f"{place.name}: finished")

    def _is_done(self) -> bool:
        if not self._busy and not self._wants_more():
            return True
        if self._busy or self._arrivals:
            self._others_beats.clear()
            return False
        if self._options.forever or (configs_in(self._options.root / RUNNING) and not self._others_live()):
            return False
        self._arrivals.look()  # another runner may have just put one back
        return not self._arrivals

    def _others_live(self) -> bool:
        """Whether every other runner has shown life since we ran out of work. A dead one's config is ours."""
        beats = self._leases.heartbeats()
        moved = [self._others_beats.setdefault(holder, beat) != beat for holder, beat in beats.items()]
        return bool(moved) and all(moved)


def _has_ended(executor: Executor) -> bool:
    try:
        return executor.poll() is not None
    except ExecutorLost:
        return True


def _reason(status: int, log: Path) -> str:
    how = describe_status(status)
    end = last_lines(log, _REASON_LOG_LINES)
    return f"{how}\n\nThe end of its log:\n{end}" if end else how
