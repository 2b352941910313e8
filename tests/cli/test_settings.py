"""Flags, then RAYJOBS_* variables, then rayjobs.toml."""

import subprocess
import sys

import pytest

from rayjobs.cli import COMMANDS
from tests.support.commands import rayjobs

SETTINGS = '# My settings\n\n[extract]\nvideo_dir = ["from-file"]\nfast = true\nfps = 12.5\n'


def extract_in(folder, *options, **variables):
    """The error names the --video-dir that won, since none of them exists."""
    (folder / "manifest.txt").write_text("a\n")
    done = rayjobs("extract", "manifest.txt", *options, cwd=folder, env={"RAYJOBS_CONFIG": "", **variables})
    assert done.returncode == 2 and "Traceback" not in done.stderr
    return done.stderr


def test_a_flag_wins_over_a_variable_and_a_variable_over_the_nearest_file(tmp_path):
    (tmp_path / "rayjobs.toml").write_text(SETTINGS)
    (below := tmp_path / "below").mkdir()
    variables = {"RAYJOBS_VIDEO_DIR": "from-short"}
    assert "from-file" in extract_in(below)
    assert "from-short" in extract_in(below, **variables)
    assert "from-long" in extract_in(below, **variables, RAYJOBS_EXTRACT_VIDEO_DIR="from-long")
    assert "from-flag" in extract_in(below, "--video-dir", "from-flag", **variables)


def test_folders_in_a_variable_are_parted_as_in_path_and_may_hold_spaces(tmp_path):
    assert "--video-dir my videos:" in extract_in(tmp_path, RAYJOBS_VIDEO_DIR=f"{tmp_path}:my videos")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_the_file_reads_the_same_however_it_was_saved(tmp_path, encoding, line_end):
    (tmp_path / "rayjobs.toml").write_bytes(SETTINGS.replace("\n", line_end).encode(encoding))
    assert "from-file" in extract_in(tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "[extract]\n\nbatch_sise = 4",
            "line 3: unknown setting 'extract.batch_sise'; did you mean 'batch-size'?",
        ),
        ("\n[extrakt]\nfps = 4", "line 2: unknown setting 'extrakt'; did you mean 'extract'?"),
        ("fps = 4", "line 1: 'fps' belongs under a command's heading, such as [extract]"),
        ("[extract]\nfps = 'quick'", "line 2: 'fps'"),
        ("[extract]\nworkers = 0", "line 2: 'workers'"),
        ("[extract]\nfps = [1, 2]", "line 2: 'fps' takes one plain value"),
        ("extract = 1", "line 1: 'extract' must be a table"),
        ("My settings\n[extract]", "line 1"),
        ("[extract]\nmodel = 'caf\udce9'", "line 2: not UTF-8 text"),
        ("#" * 2**21, "larger than the limit of 1 MiB"),
    ],
    ids=lambda text: ascii(text[:24]),
)
def test_a_wrong_setting_is_named_with_its_file_and_line(tmp_path, text, message):
    (tmp_path / "rayjobs.toml").write_text(text, errors="surrogateescape")
    error = extract_in(tmp_path)
    assert "rayjobs.toml" in error and message in error


def test_no_help_page_loads_a_heavy_library():
    script = f"""
import contextlib, sys
from rayjobs.cli.main import main
for words in [[], *([name] for name in {list(COMMANDS)})]:
    with contextlib.suppress(SystemExit):
        main([*words, "--help"])
    assert not sys.modules.keys() & {{"ray", "onnxruntime", "cupy", "cv2"}}, words
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Usage: rayjobs") == len(COMMANDS) + 1
