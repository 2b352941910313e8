from pathlib import Path

import pytest

from rayjobs.errors import UsageError
from rayjobs.experiments.queue.config import Template, read_config_name


@pytest.mark.parametrize(
    ("data", "name"),
    [
        (b"lr: 0.1", None),
        (b"name:\nlr: 0.1", None),
        (b"model:\n  name: inner", None),
        (b"\xef\xbb\xbfname: first\r\nlr: 0.1\r\n", "first"),
        ("---\nname: café\n".encode("utf-16"), "café"),
        (b"base: &base {name: merged}\n<<: *base", "merged"),
        (b"<<: [{lr: 1}, {name: second}, {name: third}]", "second"),
        (b"&circle {<<: {<<: *circle}}", None),
        (b"name: 007\nsize: !!python/tuple [1, 2]", "007"),
    ],
)
def test_the_name_is_read_however_the_file_was_saved(tmp_path, data, name):
    (tmp_path / "a.yaml").write_bytes(data)
    assert read_config_name(tmp_path / "a.yaml") == name


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "line 1: the config is empty"),
        (b"# nothing\n---\n", "line 1: the config is empty"),
        (b"\njust words", "line 2: expected settings"),
        (b"a: 1\nb: 2\n\tc: 3", "line 3: invalid YAML"),
        (b"a: 1\nb: *missing", "line 2: invalid YAML"),
        (b"a: 1\nb: \x07", "line 2: invalid YAML"),
        (b'a: 1\nb: "\\UFFFFFFFF"', "line 2: invalid YAML"),
        (b"a: 1\nb: caf\xe9", "line 2: not UTF-8"),
        pytest.param(b"[" * 1000, "line 1: nested too deeply", id="deep"),
    ],
)
def test_a_wrong_config_is_named_with_its_line(tmp_path, data, message):
    (tmp_path / "a.yaml").write_bytes(data)
    with pytest.raises(UsageError, match=f"a.yaml, {message}"):
        read_config_name(tmp_path / "a.yaml")


def test_a_template_is_filled_word_by_word():
    template = Template.parse("run '--to={name} x' {config} {devices} {other} ${name}", {"num_workers": "0"})
    assert template.argv(Path("/a b/{name}.yaml"), "0, 1", None, "$(id)") == [
        *("run", "--to=$(id) x", "/a b/{name}.yaml", "0, 1", "{other}", "${name}", "--num_workers", "0")
    ]


@pytest.mark.parametrize("command", ["", "run 'open", "run {confg}", "run {config} > out"])
def test_a_wrong_template_is_refused(command):
    with pytest.raises(UsageError, match="--command"):
        Template.parse(command, {})
