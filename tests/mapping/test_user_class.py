import sys
from pathlib import Path
from typing import Optional

import pytest

from rayjobs import Stage
from rayjobs.errors import UsageError
from rayjobs.mapping.user_class import UserClass


class Typed(Stage):
    def __init__(
        self,
        plain,
        count: int,
        rate: "float | None" = None,
        size: Optional[int] = None,  # noqa: UP045
        either: int | str = 1,
        name: str = "",
        place: Path | None = None,
        many: list[int] = (),
        is_fast=True,
        steps=4,
    ):
        self.seen = {name: value for name, value in locals().items() if name != "self"}

    def process(self, video, out):
        pass


def test_a_setting_is_text_unless_its_parameter_asks_for_a_simple_type():
    numbers = dict.fromkeys(
        ("plain", "count", "rate", "size", "either", "name", "place", "many", "steps"), "07"
    )
    seen = UserClass(Typed, numbers | {"is_fast": "False"}).build().seen
    converted = {"count": 7, "rate": 7.0, "size": 7, "place": Path("07"), "is_fast": False, "steps": 7}
    assert repr(sorted(seen.items())) == repr(sorted((numbers | converted).items()))


@pytest.mark.parametrize("wrong", [{"count": "1.5"}, {"is_fast": "maybe"}])
def test_a_setting_of_the_wrong_type_is_named(wrong):
    with pytest.raises(UsageError, match=f"--set {next(iter(wrong))}: not a valid"):
        UserClass(Typed, {"plain": "", "count": "1"} | wrong).build()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Captoner", "has no 'Captoner'; did you mean 'Captioner'"),
        ("Captioner", "be a class with a __call__"),
        ("function", "be a class with a __call__"),
        ("OneArgument", "must take .video, out."),
        ("NoParts", "its merge must take .parts, out."),
    ],
)
def test_what_is_no_such_class_is_explained(tmp_path, monkeypatch, name, message):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "queue.py").write_text(
        "class Captioner: pass\ndef function(video, out): pass\n"
        "class OneArgument:\n def __call__(self, video): pass\n"
        "import rayjobs\nclass NoParts(rayjobs.Stage):\n process = print\n def merge(self, out): pass"
    )
    with pytest.raises(UsageError, match=message):
        UserClass(f"{tmp_path}/queue.py:{name}", {}).build()
    assert hasattr(sys.modules["queue"], "Queue")
