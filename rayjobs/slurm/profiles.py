"""Site profiles: the `[profiles.NAME]` tables of rayjobs.toml."""

import re
import socket
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from fnmatch import fnmatchcase
from typing import Any

from rayjobs.errors import UsageError
from rayjobs.settings import SettingsFile, load_settings, suggestion
from rayjobs.slurm.sbatch import Resources

VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


@dataclass(frozen=True)
class Profile:
    name: str | None = None
    hosts: tuple[str, ...] = ()
    resources: Resources = field(default_factory=Resources)
    gpu_constraint: str | None = None
    env: str | None = None
    module_purge: bool = False
    modules: tuple[str, ...] = ()
    variables: dict[str, str] = field(default_factory=dict)

    def sbatch_options(self, asked: Resources, defaults: Resources | None = None) -> list[str]:
        """What was `asked` for, then this profile's choices, then the command's own `defaults`."""
        return asked.over(self.resources).over(defaults or Resources()).options(self.gpu_constraint)


def choose_profile(name: str | None = None) -> Profile:
    """The profile of that name, else the first whose `hosts` match this host, else an empty one."""
    settings = load_settings()
    profiles = _read_profiles(settings)
    if name is None:
        host = socket.gethostname().lower()
        names = (host, host.partition(".")[0])
        for profile in profiles.values():
            if any(fnmatchcase(known, pattern.lower()) for known in names for pattern in profile.hosts):
                return profile
        return Profile()
    if name not in profiles:
        hint = suggestion(name, profiles) if profiles else ""
        raise UsageError(f"{settings.path} has no profile '{name}'{hint}")
    return profiles[name]


def _read_profiles(settings: SettingsFile) -> dict[str, Profile]:
    tables = settings.tables.get("profiles", {})
    if not isinstance(tables, dict):
        raise settings.error(["profiles"], "write each profile as a table: [profiles.NAME]")
    return {name: _read_profile(name, table, settings) for name, table in tables.items()}


def _read_profile(name: str, table: object, settings: SettingsFile) -> Profile:
    if not isinstance(table, dict):
        raise settings.error(("profiles", name), f"'{name}' must be inside a table: [profiles.NAME]")
    profile = Profile(name)
    for key, value in table.items():
        keys = ("profiles", name, key)
        if (read := _READERS.get(key.replace("_", "-"))) is None:
            raise settings.unknown(keys, _READERS)
        try:
            profile = _with_setting(profile, key.replace("-", "_"), read(value))
        except (ValueError, UsageError) as error:
            raise settings.error(keys, f"'{key}': {error}") from None
    return profile


def _with_setting(profile: Profile, name: str, value: Any) -> Profile:
    if name in {resource.name for resource in fields(Resources)}:
        return replace(profile, resources=replace(profile.resources, **{name: value}))
    return replace(profile, **{name: value})


def _text(value: object) -> str:
    # TOML reads a bare 12:00:00 as a time of day, which prints as Slurm wants it.
    if isinstance(value, bool | list | dict) or "\0" in str(value):
        raise ValueError("takes one text or number")
    return str(value)


def _texts(value: object) -> tuple[str, ...]:
    return tuple(map(_text, value if isinstance(value, list) else [value]))


def _count(value: object) -> int:
    if not re.fullmatch(r"-?\d+", str(value)):
        raise ValueError("takes a whole number")
    return int(str(value))


def _flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError("takes true or false")
    return value


def _constraint(value: object) -> str:
    if not isinstance(value, str) or "{type}" not in value:
        raise ValueError('takes a text with {type} in it, such as "gpu={type}"')
    return value


def _variables(value: object) -> dict[str, str]:
    if not isinstance(value, dict):
        raise ValueError('takes a table, such as { NCCL_DEBUG = "WARN" }')
    for name in value:
        if not VARIABLE_NAME.fullmatch(name):
            raise ValueError(f"{name!r} cannot be a variable's name")
    return {
        name: str(text).lower() if isinstance(text, bool) else _text(text) for name, text in value.items()
    }


_READERS: dict[str, Callable[[object], object]] = {
    **dict.fromkeys(("nodes", "gpus", "cpus"), _count),
    **dict.fromkeys(("gpu-type", "mem", "time", "qos", "account", "partition", "env"), _text),
    **dict.fromkeys(("hosts", "modules", "sbatch"), _texts),
    "gpu-constraint": _constraint,
    "module-purge": _flag,
    "variables": _variables,
}
