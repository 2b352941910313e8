"""Downloads from the Hugging Face hub, checked by hash.

The hub's library gives the address, the token and the connection. Its own downloader is left out: it
takes a flock, and waits for a silent hub as long as HF_HUB_ETAG_TIMEOUT says.
"""

import hashlib
import sys
from collections.abc import Iterator
from http import HTTPStatus
from pathlib import Path

from huggingface_hub import get_session, get_token, hf_hub_url
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TransferSpeedColumn

from rayjobs.errors import RayjobsError
from rayjobs.storage.writing import atomic_writer

FIRST_ANSWER_TIMEOUT_S = 8.0
STALL_TIMEOUT_S = 120.0
MAX_RESUMES = 5


class HubError(RayjobsError):
    """The hub did not give the file."""


def download(repository: str, target: Path, sha256: str) -> None:
    """Fetch the file of `target`'s name. It appears only once it is whole and has that hash."""
    url = hf_hub_url(repository, target.name)
    size = _ask_size(url)
    print(f"Downloading {url}", file=sys.stderr, flush=True)
    digest = hashlib.sha256()
    columns = BarColumn(), DownloadColumn(), TransferSpeedColumn()
    bar = Progress(*columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty())
    with bar, atomic_writer(target) as file:
        task = bar.add_task(target.name, total=size)
        for chunk in _chunks(url):
            file.write(chunk)
            digest.update(chunk)
            bar.advance(task, len(chunk))
        if digest.hexdigest() != sha256:
            raise HubError(f"{url} has the wrong hash (sha256 {digest.hexdigest()}, expected {sha256})")


def _headers() -> dict[str, str]:
    token = get_token()
    return {"Accept-Encoding": "identity", **({"Authorization": f"Bearer {token}"} if token else {})}


def _ask_size(url: str) -> int | None:
    """Doubles as the quick test of a hub that a firewall hides."""
    try:
        answer = get_session().head(url, headers=_headers(), timeout=FIRST_ANSWER_TIMEOUT_S)
    except Exception as error:  # the HTTP library, and so its errors, differ between the hub's versions
        raise HubError(f"cannot reach the hub at {url}: {_describe(error)}") from None
    if answer.is_error:
        raise HubError(f"the hub answered {answer.status_code} {answer.reason_phrase} for {url}")
    length = answer.headers.get("Content-Length", "")
    return int(length) if length.isdecimal() else None


def _chunks(url: str) -> Iterator[bytes]:
    """The file's bytes, taken up where they stopped if the connection drops."""
    received, cause = 0, ""
    for _ in range(1 + MAX_RESUMES):
        headers = _headers() | ({"Range": f"bytes={received}-"} if received else {})
        try:
            with get_session().stream("GET", url, headers=headers, timeout=STALL_TIMEOUT_S) as answer:
                if answer.is_error:
                    cause = f"the hub answered {answer.status_code} {answer.reason_phrase}"
                    continue
                # A mirror may ignore the range and start again.
                position = received if answer.status_code == HTTPStatus.PARTIAL_CONTENT else 0
                for chunk in answer.iter_bytes():
                    new = chunk[received - position :]
                    position += len(chunk)
                    received += len(new)
                    yield new
                return
        except Exception as error:
            cause = _describe(error)
    raise HubError(f"the download of {url} broke off after {received:,} bytes: {cause}")


def _describe(error: Exception) -> str:
    return str(error).rstrip(".") or type(error).__name__
