"""Checking a queued YAML, and the command that runs it."""

import difflib
import re
import shlex
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import yaml

from rayjobs.errors import UsageError
from rayjobs.files import read_typed_text

MAX_CONFIG_BYTES = 2**20
# A cluster puts its own environment first on a job's PATH, where `python` must be the submitter's.
SUBMITTERS_PATH = "RAYJOBS_SUBMITTERS_PATH"
_DEFAULT_TEMPLATE = ("python", "main_train.py", "--hp", "{config}", "--devices", "{devices}")
_FIELDS = ("config", "devices", "name")
_FIELD = re.compile(r"(?<!\$)\{(\w+)\}")


def read_config_name(path: Path) -> str | None:
    """The config's own `name`. Raises, with the line, for a file that is not a mapping in YAML."""
    text = read_typed_text(path, MAX_CONFIG_BYTES)
    try:
        # Composed and never constructed, so a tag such as !!python/tuple neither runs code nor is refused.
        loader = yaml.SafeLoader(text)
        root = loader.get_single_node()
    except yaml.MarkedYAMLError as error:
        raise UsageError(f"{path}, {_explain(error)}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise UsageError(f"{path}, line {line}: invalid YAML: {error.reason}") from None
    except (ValueError, OverflowError):  # PyYAML lets these through, as for the escape \UFFFFFFFF
        raise UsageError(f"{path}, line {loader.line + 1}: invalid YAML: a number is out of range") from None
    except RecursionError:
        raise UsageError(f"{path}, line 1: nested too deeply") from None
    if root is None or not root.value:
        raise UsageError(f"{path}, line 1: the config is empty")
    if not isinstance(root, yaml.MappingNode):
        raise UsageError(f"{path}, line {root.start_mark.line + 1}: expected settings such as 'lr: 0.1'")
    return _name_in(root)


def _name_in(root: yaml.MappingNode) -> str | None:
    """Its own, else the first among what `<<` merges into it, which may lead in a circle."""
    waiting: list[yaml.Node] = [root]
    seen = set()
    while waiting:
        if not isinstance(node := waiting.pop(0), yaml.MappingNode) or node in seen:
            continue
        seen.add(node)
        settings = {key.value: value for key, value in node.value if isinstance(key, yaml.ScalarNode)}
        if name := settings.get("name"):
            return (
                name.value if isinstance(name, yaml.ScalarNode) and not name.tag.endswith(":null") else None
            )
        if merged := settings.get("<<"):
            waiting[:0] = merged.value if isinstance(merged, yaml.SequenceNode) else [merged]
    return None


def _explain(error: yaml.MarkedYAMLError) -> str:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    context = f" ({error.context}, line {error.context_mark.line + 1})" if error.context_mark else ""
    return f"line {line}: invalid YAML: {error.problem}{context}"


@dataclass(frozen=True)
class Template:
    words: tuple[str, ...] | None  # None is the default command
    passed_on: tuple[str, ...]

    @classmethod
    def parse(cls, command: str | None, passed_on: Mapping[str, object]) -> "Template":
        given = ((f"--{name}", str(value)) for name, value in passed_on.items() if value is not None)
        return cls(
            None if command is None else _split(command), tuple(word for pair in given for word in pair)
        )

    def argv(self, config: Path, devices: str, own_name: str | None, file_name: str) -> list[str]:
        """Filled in word by word, so that a file's name can never be split or run."""
        words = self.words or (*_DEFAULT_TEMPLATE, *(() if own_name else ("--name", "{name}")))
        values = {"config": str(config), "devices": devices, "name": own_name or file_name}
        argv = [_FIELD.sub(lambda field: values.get(field[1], field[0]), word) for word in words]
        if argv[0] == "python" and not shutil.which("python"):
            argv[0] = sys.executable
        return [*argv, *self.passed_on]

    def require_runnable(self) -> None:
        """A runner in the wrong folder would otherwise send the whole queue to failed/."""
        program, *rest = self.words or _DEFAULT_TEMPLATE
        if program != "python" and not _FIELD.search(program) and not shutil.which(program):
            raise UsageError(f"{program}: no such program; the configs stay in the queue")
        script = rest[0] if rest and Path(program).name.startswith("python") else ""
        if script.endswith(".py") and not _FIELD.search(script) and not Path(script).is_file():
            raise UsageError(
                f"{script} is not in {Path.cwd()}: start the runner beside it, or pass --command"
            )


def _split(command: str) -> tuple[str, ...]:
    try:
        words = tuple(shlex.split(command))
    except ValueError as error:
        raise UsageError(f"--command: {str(error).lower()}") from None
    if not words:
        raise UsageError("--command is empty")
    if operator := next((word for word in words if word in ("&&", "||", "|", ";", ">", ">>", "<")), None):
        raise UsageError(
            f"--command is not run by a shell, so '{operator}' would not work: put it in a script"
        )
    for field in _FIELD.findall(command):
        if field not in _FIELDS and (close := difflib.get_close_matches(field.lower(), _FIELDS, 1, 0.75)):
            raise UsageError(f"--command: unknown field {{{field}}}; did you mean {{{close[0]}}}?")
    return words
