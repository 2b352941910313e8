"""Keeping the values of `--set`, which may be keys and passwords, out of what is shown and stored."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence

_HIDDEN = "***"
_SECRET_NAME = re.compile("key|token|secret|passw|credential|auth", re.IGNORECASE)
_SHORTEST_SECRET = 6  # Replacing a shorter value would garble every message.


def digest_of(name: str, text: str) -> str:
    """For a file that others can read. It is slow on purpose, so that a password is hard to guess from it."""
    data = text.encode(errors="surrogateescape")
    return hashlib.pbkdf2_hmac("sha256", data, f"rayjobs {name}".encode(), 100_000).hex()[:32]


def without_values(command: Sequence[str]) -> list[str]:
    """The words of a command, with `***` for the value of each `--set NAME=VALUE`."""
    shown = []
    for before, word in zip(["", *command], command, strict=False):
        if before == "--set" or word.startswith("--set="):
            word = re.sub(r"^((?:--set=)?(?:[^=]*=)?).*", rf"\1{_HIDDEN}", word, flags=re.DOTALL)
        shown.append(word)
    return shown


def secrets_in(settings: Mapping[str, object]) -> list[str]:
    """The values whose names say that they are secret. Others, such as a model's name, help in a message."""
    texts = (value for name, value in settings.items() if _SECRET_NAME.search(name))
    return [text for text in texts if isinstance(text, str) and len(text) >= _SHORTEST_SECRET]


def redact(text: str, secrets: Iterable[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, _HIDDEN)
    return text
