"""Every option's default can come from a RAYJOBS_* variable or, failing that, from rayjobs.toml."""

from collections.abc import Iterable
from typing import Any

import typer
from typer.core import TyperGroup, TyperOption

from rayjobs.settings import SettingsFile, load_settings

# The main job's options also answer to short names, such as RAYJOBS_MODEL.
_SHORT_NAMED = ("extract",)
# `tune` must try the videos and the model that `extract` will take.
_TUNED_AS_EXTRACTED = (
    "video-dir",
    "recursive",
    "columns",
    "image-folders",
    "model",
    "fps",
    "frame-stride",
    "detect-resolution",
    "local",
)


def apply_defaults(name: str, command: Any, command_names: Iterable[str]) -> dict[str, Any]:
    """Give the command's options their variables, and return the file's values as a default map."""
    settings = load_settings()
    known = [*command_names, "profiles"]
    for key, value in settings.tables.items():
        if key not in known and not isinstance(value, dict):
            raise settings.error((key,), f"'{key}' belongs under a command's heading, such as [extract]")
        if key not in known:
            raise settings.unknown((key,), known)
    return _defaults_for(command, (name,), settings.tables.get(name, {}), settings)


def _defaults_for(command: Any, path: tuple[str, ...], table: Any, settings: SettingsFile) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise settings.error(path, f"'{path[-1]}' must be a table: [{'.'.join(path)}]")
    for parameter in command.params:
        # Typer's own look would call a path unreadable when the storage failed once.
        parameter.type_descriptor.parameter_info.readable = False
    options = {_key(option): option for option in command.params if isinstance(option, TyperOption)}
    subcommands = command.commands if isinstance(command, TyperGroup) else {}
    defaults: dict[str, Any] = {
        name: _defaults_for(subcommand, (*path, name), table.get(name, {}), settings)
        for name, subcommand in subcommands.items()
    }
    for key, option in options.items():
        option.envvar, option.show_envvar = _variables(path, key, option), False
    if path == ("tune",) and isinstance(extract := settings.tables.get("extract"), dict):
        for key, value in extract.items():
            if (flag := key.replace("_", "-")) in _TUNED_AS_EXTRACTED:
                option = options[flag]
                defaults[str(option.name)] = _checked(command, option, value, ("extract", key), settings)
    for key, value in table.items():
        if key in subcommands:
            continue
        if (named := options.get(key.replace("_", "-"))) is None:
            raise settings.unknown((*path, key), [*options, *subcommands])
        defaults[str(named.name)] = _checked(command, named, value, (*path, key), settings)
    return defaults


def _key(option: TyperOption) -> str:
    return next((flag for flag in option.opts if flag.startswith("--")), str(option.name)).lstrip("-")


def _variables(path: tuple[str, ...], key: str, option: TyperOption) -> list[str]:
    names = [("rayjobs", *path, key), *([("rayjobs", key)] if path == _SHORT_NAMED else [])]
    if path == ("tune",) and key in _TUNED_AS_EXTRACTED:
        names += [("rayjobs", "extract", key), ("rayjobs", key)]
    own = [option.envvar] if isinstance(option.envvar, str) else list(option.envvar or ())
    return ["_".join(words).upper().replace("-", "_") for words in names] + own


def _checked(command: Any, option: TyperOption, value: Any, keys: tuple[str, ...], file: SettingsFile) -> Any:
    """The value as it would be typed after its flag, refused here so that the error names its line."""
    items = value if isinstance(value, list) else [value]
    if any(isinstance(item, dict | list) for item in items) or (items is value and not option.multiple):
        raise file.error(keys, f"'{keys[-1]}' takes one plain value")
    typed = [str(item) for item in items] if option.multiple else str(value)
    try:
        option.process_value(typer.Context(command), typed)
    except typer.BadParameter as error:
        raise file.error(keys, f"'{keys[-1]}': {error.message}") from None
    return typed
