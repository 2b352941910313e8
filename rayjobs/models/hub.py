"""Downloads from the Hugging Face hub, checked by hash.

`hf_hub_download` takes a flock, which shared file systems often lack, so this calls the function beneath it.
"""

import hashlib
import sys
from pathlib import Path

from huggingface_hub import get_session, get_token, hf_hub_url
from huggingface_hub.file_download import http_get

from rayjobs.errors import RayjobsError
from rayjobs.storage.writing import atomic_writer

FIRST_ANSWER_TIMEOUT_S = 8.0


class HubError(RayjobsError):
    """The hub did not give the file."""


def download(repository: str, target: Path, sha256: str) -> None:
    """Fetch the file of `target`'s name. It appears only once it is whole and has that hash."""
    url = hf_hub_url(repository, target.name)
    size = _ask_size(url)
    print(f"Downloading {url}", file=sys.stderr, flush=True)
    with atomic_writer(target) as file:
        try:
            http_get(url, file, headers=_headers(), expected_size=size, displayed_filename=target.name)
        except Exception as error:
            if isinstance(error, OSError) and error.errno:  # It is the cache that failed, not the hub.
                raise
            raise HubError(f"the download of {url} broke off: {_describe(error)}") from None
        file.seek(0)
        found = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
        if found != sha256:
            raise HubError(f"{url} has the wrong hash (sha256 {found}, expected {sha256})")


def _headers() -> dict[str, str]:
    token = get_token()
    return {"Accept-Encoding": "identity", **({"Authorization": f"Bearer {token}"} if token else {})}


def _ask_size(url: str) -> int | None:
    """Also the quick test of a hub that a firewall hides, whatever the library's own timeouts are."""
    try:
        answer = get_session().head(url, headers=_headers(), timeout=FIRST_ANSWER_TIMEOUT_S)
    except Exception as error:  # the HTTP library, and so its errors, differ between the hub's versions
        raise HubError(f"cannot reach the hub at {url}: {_describe(error)}") from None
    if answer.is_error:
        raise HubError(f"the hub answered {answer.status_code} {answer.reason_phrase} for {url}")
    length = answer.headers.get("Content-Length", "")
    return int(length) if length.isdecimal() else None


def _describe(error: Exception) -> str:
    return str(error).rstrip(".") or type(error).__name__
