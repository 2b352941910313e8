"""Following a page of docs/guides as its reader does.

A `console` block holds commands, each after "$ " and above its output. A command must succeed, unless
`echo $?` comes next. A block that is introduced with "as `NAME`:" is saved under that name. Any other
`python` block is run, and a `text` block below it is its output.

The output must be the one shown, with these exceptions. "..." stands for any text, and on a line of its
own for any lines. A number with a decimal point may differ, and so may a time.
"""

import io
import re
from contextlib import chdir, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

GUIDES = Path(__file__).parents[2] / "docs" / "guides"
SHOWN_FOLDER = "/home/ada/work"

_BLOCK = re.compile(r"(?:as `(?P<name>[^`]+)`:\n\n)?^```(?P<kind>\w+)\n(?P<body>.*?)^```\n", re.M | re.S)
_VARYING = (
    r"-?\d+\.\d+(?![.\d])",
    r"\b\d+(?= s\b|% for the decoder)",
)


@dataclass
class Step:
    kind: str
    """A command, python or a file."""
    text: str
    output: str = ""
    status: int = 0
    name: str = ""


def steps_of(page):
    steps = []
    for block in _BLOCK.finditer(page):
        if block["name"]:
            steps.append(Step("file", block["body"], name=block["name"]))
        elif block["kind"] == "python":
            steps.append(Step("python", block["body"]))
        elif block["kind"] == "text":
            assert steps[-1].kind == "python" and not steps[-1].output, f"whose output is {block['body']!r}?"
            steps[-1].output = block["body"]
        else:
            assert block["kind"] == "console", f"no test would run {block['body']!r}"
            for command, output in re.findall(
                r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", block["body"], re.M
            ):
                if command == "echo $?":
                    steps[-1].status = int(output)
                else:
                    steps.append(Step("command", command, output))
    return steps


def _plain(output):
    """Without what differs from run to run, and so without the columns' widths."""
    lines = (" ".join(re.sub("|".join(_VARYING), "#", line).split()) for line in output.splitlines())
    # A terminal shows the progress as a bar, which it erases at the end.
    return [line for line in lines if line and not line.startswith("progress: ")]


def is_as_shown(shown, printed):
    pattern = ""
    for line in _plain(shown):
        pattern += r"(?:.*\n)*" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + "\n"
    return bool(re.fullmatch(pattern, "".join(f"{line}\n" for line in _plain(printed))))


def take(step, folder, shell, variables):
    """Return the step's output and its exit status. The Python blocks of a page share `variables`."""
    if step.kind == "file":
        (folder / step.name).write_text(step.text)
        return "", 0
    if step.kind == "python":
        with chdir(folder), redirect_stdout(io.StringIO()) as printed:
            exec(step.text, variables)
        return printed.getvalue(), 0
    done = shell(["bash", "-o", "pipefail", "-c", f"exec 2>&1\n{step.text}"], folder)
    return done.stdout, done.returncode


def follow(page, folder, shell, tidy=str):
    """`shell(words, folder)` runs a program. `tidy` takes more that varies out of both outputs."""
    steps = steps_of(page.read_text())
    assert steps
    variables = {"__name__": "__main__"}
    for step in steps:
        printed, status = take(step, folder, shell, variables)
        printed = printed.replace(str(folder), SHOWN_FOLDER)
        story = f"{page.name}: {step.text}\nexited with {status} and printed:\n{printed}"
        assert status == step.status, story
        assert is_as_shown(tidy(step.output), tidy(printed)), f"{story}\nThe guide shows:\n{step.output}"
