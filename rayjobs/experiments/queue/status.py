"""What a queue's folder holds."""

from contextlib import suppress
from pathlib import Path

from rayjobs.dataset.leases import claimed_keys
from rayjobs.experiments.queue.folder import FAILED, FINISHED, RUNNING, configs_in, state_folder

_MAX_LISTED = 20


def read_status(root: Path) -> dict[str, dict[str, str]]:
    """For each stage, its configs from the oldest, each with a remark that may be empty."""
    alive = claimed_keys(state_folder(root))
    return {
        "queued": {path.name: "" for path in _oldest_first(root)},
        RUNNING: {
            path.name: "" if path.stem in alive else "its runner is gone; the next one will queue it again"
            for path in _oldest_first(root / RUNNING)
        },
        FINISHED: {path.name: "" for path in _oldest_first(root / FINISHED)},
        FAILED: {path.name: _reason(path) for path in _oldest_first(root / FAILED)},
    }


def describe(status: dict[str, dict[str, str]]) -> str:
    lines = []
    for stage, configs in status.items():
        lines.append(f"{stage}: {len(configs)}")
        for name, remark in list(configs.items())[:_MAX_LISTED]:
            lines.append(f"  {_printable(name)}  {_printable(remark)}".rstrip())
        if len(configs) > _MAX_LISTED:
            lines.append(f"  and {len(configs) - _MAX_LISTED} more")
    return "\n".join(lines)


def _oldest_first(folder: Path) -> list[Path]:
    times = {}
    for path in configs_in(folder):
        with suppress(FileNotFoundError):
            times[path] = path.lstat().st_mtime_ns
    return sorted(times, key=times.__getitem__)


def _reason(config: Path) -> str:
    try:
        return config.with_suffix(".txt").read_text(errors="replace").partition("\n")[0]
    except FileNotFoundError:
        return ""


def _printable(text: str) -> str:
    return text if text.isprintable() else repr(text)
