import pytest

from rayjobs.errors import UsageError
from rayjobs.ssim.discovery import discover, remarks
from tests.support.commands import rayjobs


def tasks_of(folder, source):
    (folder / "test_a.py").write_bytes(source if isinstance(source, bytes) else source.encode())
    return discover(folder)


@pytest.mark.parametrize(
    ("source", "gpus"),
    [
        ("raise SystemExit('imported')", 1),
        ("REQUIRED_GPUS = 8", 8),
        ("REQUIRED_GPUS: int = 2  # why", 2),
        ("REQUIRED_GPUS: int", 1),
        ("REQUIRED_GPUS = 2\nREQUIRED_GPUS = 4", 4),
        ("N = 3\nWORLD = REQUIRED_GPUS = N", 3),
        ("'''\nREQUIRED_GPUS = 4\n'''\ndef f():\n    REQUIRED_GPUS = 2", 1),
        (b"\xef\xbb\xbfREQUIRED_GPUS = 2\r\n", 2),
        (b"# coding: latin-1\nREQUIRED_GPUS = 2  # \xe9", 2),
    ],
)
def test_required_gpus(tmp_path, source, gpus):
    assert [(task.name, task.gpus) for task in tasks_of(tmp_path, source)] == [("test_a.py", gpus)]


@pytest.mark.parametrize(
    "source",
    [
        *(f"REQUIRED_GPUS = {value}" for value in ("0", "-1", "1.5", "'2'", "True", "count()")),
        "if big: REQUIRED_GPUS = 4",
        "from common import REQUIRED_GPUS",
    ],
)
def test_gpus_that_cannot_be_read_are_refused(tmp_path, source):
    with pytest.raises(UsageError, match=r"test_a\.py, line 2: REQUIRED_GPUS must be"):
        tasks_of(tmp_path, f"import os\n{source}")


@pytest.mark.parametrize(
    "source",
    [
        "MODEL_TO_PARAMS = {'a': 1, 'org/b': f()}",
        "X_MODEL_TO_PARAMS = {'a': 1}\nFULL_X_MODEL_TO_PARAMS: dict = {'a': 2, 'org/b': 3}",
        "BASE = {'a': 1, 'org/b': 2}\nMODEL_TO_PARAMS = {k: f(v) for k, v in BASE.items()}",
        "BASE = {'a': 1, 'org/b': 2}\nMODEL_TO_PARAMS = copy.deepcopy(BASE)",
        "BASE = dict(a=1)\nMODEL_TO_PARAMS = BASE.copy() | {f'org/{size}': 1 for size in ('b',)}",
        "NAMES = ['a', 'org/b']\nMODEL_TO_PARAMS = dict.fromkeys(NAMES, {})",
        "A = 'a'\nB: str = 'org/b'\nMODEL_TO_PARAMS = {A: 1, B: 2}",
        "ID = 'a'\nA_MODEL_TO_PARAMS = {ID: 1}\nID = 'org/b'\nB_MODEL_TO_PARAMS = {ID: 1}",
        "A_MODEL_TO_PARAMS = {'a': 1}\nMODEL_TO_PARAMS = {**A_MODEL_TO_PARAMS, 'org/b': 2}",
        "MODEL_TO_PARAMS = {'a': {}, 'org/b': {}}\nMODEL_TO_PARAMS['a']['steps'] = 1\nOTHER = {'c': 1}",
        "MODEL_TO_PARAMS = {'a': 1, 'org/b': 2}\n@mark(MODEL_TO_PARAMS)\ndef f(): g(MODEL_TO_PARAMS)",
    ],
)
def test_a_task_for_each_model(tmp_path, source):
    assert [task.name for task in tasks_of(tmp_path, source)] == ["test_a.py::a", "test_a.py::org/b"]


@pytest.mark.parametrize(
    "hiding",
    [
        "B_MODEL_TO_PARAMS = {'b': 1, IMPORTED: 2}",
        "B_MODEL_TO_PARAMS = {f'b{1}': 1}",
        "B_MODEL_TO_PARAMS = {'': 1}",
        "B_MODEL_TO_PARAMS = {2: 1}",
        "B_MODEL_TO_PARAMS = {**others}",
        "B_MODEL_TO_PARAMS = dict(pairs())",
        "B_MODEL_TO_PARAMS = dict([('b', 1)])",
        "B_MODEL_TO_PARAMS = {name: 1 for name in MODEL_TO_PARAMS if is_ready(name)}",
        "B_MODEL_TO_PARAMS = {name.upper(): 1 for name in MODEL_TO_PARAMS}",
        "NAMES = ['b']; NAMES.append('c'); B_MODEL_TO_PARAMS = {name: 1 for name in NAMES}",
        "BASE = {'b': 1}; register(BASE); B_MODEL_TO_PARAMS = dict(BASE)",
        "BASE = {'b': 1}; same = BASE; same['c'] = 1; B_MODEL_TO_PARAMS = BASE.copy()",
        "B_MODEL_TO_PARAMS = {name: 1 for name in NAMES}",
        "B_MODEL_TO_PARAMS, other = {'b': 1}, 2",
        "ID = 'b'; ID += 'c'; B_MODEL_TO_PARAMS = {ID: 1}",
        "MODEL_TO_PARAMS['b'] = 1",
        "MODEL_TO_PARAMS.update(b=1)",
        "MODEL_TO_PARAMS |= {'b': 1}",
        "if small: del MODEL_TO_PARAMS['a']",
        "if small: MODEL_TO_PARAMS.pop('a')",
        "alias = MODEL_TO_PARAMS; alias['b'] = 1",
        "register(MODEL_TO_PARAMS)",
        "def add(): MODEL_TO_PARAMS.setdefault('b')",
        "if new: B_MODEL_TO_PARAMS = {'b': 1}",
        "from common import B_MODEL_TO_PARAMS",
        "from common import *",
    ],
)
def test_file_that_may_hide_a_model_runs_whole_and_says_so(tmp_path, hiding):
    tasks = tasks_of(tmp_path, f"MODEL_TO_PARAMS = {{'a': 1}}\n{hiding}")
    assert [task.name for task in tasks] == ["test_a.py"]
    (remark,) = remarks(tmp_path, tasks)
    assert remark.startswith("test_a.py runs whole, since the models of line 2")


def test_files_in_subfolders_are_left_out_with_a_remark(suite):
    suite.add("a")
    (suite.notes / "test_b.py").touch()
    tasks = discover(suite.folder)
    assert [task.name for task in tasks] == ["test_a.py"]
    assert "test_b.py" in next(remarks(suite.folder, tasks))


@pytest.mark.parametrize("source", ["\ndef broken(:", "\nreturn", b"\n'\xff'", b"\n\0"])
def test_syntax_error_names_its_file(tmp_path, source):
    with pytest.raises(UsageError, match=r"test_a\.py, line \d: syntax error"):
        tasks_of(tmp_path, source)


def test_list_prints_a_task_a_line_for_the_chosen_files(suite):
    suite.add("a", models=["x", "y"])
    suite.add("b", gpus=4)
    suite.add("c", "this is no Python")
    chosen = ["--test-file", "test_a.py", "--test-file", "test_b.py", "--test-file", "test_a.py"]
    result = rayjobs("ssim", "run", suite.folder, "--list", *chosen)
    assert result.stdout == "test_b.py     gpus=4\ntest_a.py::x  gpus=1\ntest_a.py::y  gpus=1\n"
    assert (result.returncode, suite.told()) == (0, [])


@pytest.mark.parametrize(
    ("arguments", "env", "message"),
    [
        (["absent"], {}, "absent: No such file"),
        (["notes"], {}, "notes: no test_*.py file"),
        (["test_a.py"], {}, "not a folder"),
        ([".", "--test-file", "test_b.py"], {}, "no test file 'test_b.py'; did you mean 'test_a.py'?"),
        ([".", "--test-file", "../test_a.py"], {}, "without a folder"),
        ([".", "--max-gpus", "1"], {}, "test_a.py needs 2 GPUs, but --max-gpus is 1"),
        ([".", "--gpus", "1"], {}, "test_a.py needs 2 GPUs, but --gpus is 1"),
        ([".", "--timeout", "inf"], {}, "not a finite number"),
        ([".", "--model-variable", "A=B"], {}, "not a name for a variable"),
        ([".", "--junit-xml", "notes"], {}, "notes: not a regular file"),
        ([".", "--durations-file", "tools.py"], {}, "tools.py: not a durations file"),
        ([".", "test_a.py"], {}, "pytest's arguments go after `--`"),
        ([".", "--", "--junitxml=all.xml"], {}, "give --junit-xml before"),
        (["."], {"MASTER_PORT": "70000"}, "MASTER_PORT is '70000'"),
    ],
)
def test_refused_before_anything_starts(suite, arguments, env, message):
    suite.add("a", gpus=2)
    result = rayjobs("ssim", "run", *arguments, env=env, cwd=suite.folder)
    assert message in result.stderr
    assert (result.returncode, result.stdout, suite.told()) == (2, "", [])
