"""Where a suite's reference videos come from: a folder, or a repository on the Hugging Face hub."""

from dataclasses import dataclass
from pathlib import Path

from rayjobs.errors import RayjobsError


@dataclass(frozen=True)
class References:
    folder: Path
    repository: str | None = None
    """`owner/name` or `owner/name@revision`. What it lacks is looked for in the folder."""
    may_download: bool = True

    def find(self, name: str) -> Path | None:
        """`name` is a relative path, such as default/wan.mp4. A hub that gives no answer is an error."""
        if self.repository and (fetched := _from_hub(self.repository, name, self.may_download)):
            return fetched
        return self.folder / name if (self.folder / name).exists() else None

    def __str__(self) -> str:
        if not self.repository:
            return str(self.folder)
        return f"{'' if self.may_download else 'the cached part of '}{self.repository} or {self.folder}"


def _from_hub(repository: str, name: str, may_download: bool) -> Path | None:
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    repo_id, _, revision = repository.partition("@")
    # Even with local_files_only, the downloader may call the hub.
    fetch = hf_hub_download if may_download else try_to_load_from_cache
    for kind in ("dataset", "model"):
        try:
            found = fetch(repo_id, name, repo_type=kind, revision=revision or None)
        except errors.RemoteEntryNotFoundError:
            return None
        except (errors.RepositoryNotFoundError, errors.HFValidationError):
            continue
        except Exception as error:  # The HTTP library, and so its errors, differ between the hub's versions.
            cause = error.__cause__ or error
            raise RayjobsError(f"cannot fetch {name} from {repository} on the hub: {cause}") from None
        if isinstance(found, str):
            return Path(found)
    if may_download:
        raise RayjobsError(f"{repository} is neither a folder nor a repository that the hub shows you")
    return None
