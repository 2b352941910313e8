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
        if self.repository and (fetched := self._from_hub(self.repository, name)):
            return fetched
        return self.folder / name if (self.folder / name).exists() else None

    def __str__(self) -> str:
        if not self.repository:
            return str(self.folder)
        return f"{'' if self.may_download else 'the cached part of '}{self.repository} or {self.folder}"

    def _from_hub(self, repository: str, name: str) -> Path | None:
        from huggingface_hub import errors, hf_hub_download

        repo_id, _, revision = repository.partition("@")
        for kind in ("dataset", "model"):
            try:
                return Path(
                    hf_hub_download(
                        repo_id,
                        name,
                        repo_type=kind,
                        revision=revision or None,
                        local_files_only=not self.may_download,
                    )
                )
            except errors.RepositoryNotFoundError:
                continue
            except errors.RemoteEntryNotFoundError:
                return None
            except errors.HFValidationError:
                break
            except Exception as error:  # The HTTP library, and so its errors, differ between hub versions.
                if self.may_download or not isinstance(error, errors.LocalEntryNotFoundError):
                    cause = error.__cause__ or error
                    raise RayjobsError(f"cannot fetch {name} from {repository} on the hub: {cause}") from None
        else:
            if not self.may_download:
                return None
        raise RayjobsError(f"{repository} is neither a folder nor a repository that the hub shows you")
