"""A pytest plugin for suites that compare generated videos with references.

It is opt-in, since some suites define the same options themselves. In conftest.py:

    pytest_plugins = ["rayjobs.ssim.plugin"]
"""

import errno
import os
import shutil
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING
from urllib.parse import quote

import pytest

from rayjobs.errors import RayjobsError, UsageError
from rayjobs.settings import cache_folder
from rayjobs.storage.caches import refresh_from_root
from rayjobs.storage.reading import exists, is_folder
from rayjobs.storage.writing import atomic_writer

if TYPE_CHECKING:
    from rayjobs.ssim.compare import Comparison
    from rayjobs.ssim.metric import Metric


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("ssim", "comparing videos with references")
    group.addoption("--ssim-full-quality", action="store_true", help="Use the full-quality tier.")
    group.addoption(
        "--ssim-reference-repo",
        metavar="R",
        help="A folder of references, or owner/name[@revision] on the hub.",
    )
    group.addoption(
        "--skip-ssim-reference-download", action="store_true", help="Use only references that are on disk."
    )
    group.addoption(
        "--ssim-bootstrap-mode", action="store_true", help="For a missing reference, write a draft and xfail."
    )
    parser.addini("ssim_reference_repo", "The default of --ssim-reference-repo.")
    parser.addini("ssim_reference_dir", "References, from the test's folder.", default="references")
    parser.addini("ssim_output_dir", "Drafts and failures, from the test's folder.", default="ssim-output")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """In one of the lane's tasks, leave out the tests of the other models."""
    model = os.environ.get(os.environ.get("RAYJOBS_SSIM_MODEL_VARIABLE") or "FASTVIDEO_SSIM_MODEL_ID")
    if model:
        others = {item for item in items if (models := _models_of(item)) and model not in models}
        config.hook.pytest_deselected(items=[item for item in items if item in others])
        items[:] = [item for item in items if item not in others]


def _models_of(item: pytest.Item) -> set[str]:
    """The test's parameters that are keys of its module's *MODEL_TO_PARAMS dicts."""
    if not isinstance(item, pytest.Function) or not hasattr(item, "callspec"):
        return set()
    tables = (value for name, value in vars(item.module).items() if name.endswith("MODEL_TO_PARAMS"))
    keys = {key for table in tables if isinstance(table, dict) for key in table}
    return keys & {value for value in item.callspec.params.values() if isinstance(value, str)}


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
        refresh_from_root(self.folder / name)
        return self.folder / name if exists(self.folder / name) else None

    def __str__(self) -> str:
        if not self.repository:
            return str(self.folder)
        return f"{'' if self.may_download else 'the cached part of '}{self.repository} or {self.folder}"


def _from_hub(repository: str, name: str, may_download: bool) -> Path | None:
    from huggingface_hub import errors, try_to_load_from_cache

    repo_id, _, revision = repository.partition("@")
    # Even with local_files_only, the downloader may call the hub.
    fetch = _download if may_download else try_to_load_from_cache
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


def _download(repository: str, name: str, *, repo_type: str, revision: str | None) -> str:
    """Into the hub's own cache, which other tools share, or into ours on a node that can't write there."""
    from huggingface_hub import hf_hub_download

    try:
        return hf_hub_download(repository, name, repo_type=repo_type, revision=revision)
    except OSError as error:
        if error.errno not in (errno.EROFS, errno.EACCES, errno.ENOENT, errno.ENOTDIR):
            raise
    return hf_hub_download(
        repository, name, repo_type=repo_type, revision=revision, cache_dir=cache_folder("hub")
    )


@dataclass(frozen=True)
class Ssim:
    """What the `ssim` fixture gives a test."""

    full_quality: bool
    bootstrap: bool
    references: References
    output_folder: Path
    test: pytest.Function

    def assert_matches(
        self,
        video: str | os.PathLike[str],
        name: str | None = None,
        *,
        metric: "Metric" = "ms-ssim",
        min_mean: float | None = 0.98,
        min_frame: float | None = None,
    ) -> "Comparison":
        """Fail unless `video` is like the reference TIER/`name`, by default TIER/FILE/TEST.mp4."""
        __tracebackhide__ = True
        try:
            return self._compare(Path(video), name, metric, min_mean, min_frame)
        except RayjobsError as error:
            message = str(error)
        raise AssertionError(message)

    def _compare(
        self, video: Path, name: str | None, metric: "Metric", min_mean: float | None, min_frame: float | None
    ) -> "Comparison":
        from rayjobs.ssim.compare import compare_videos

        relative = self._relative_name(video, name)
        reference = self.references.find(relative)
        if reference is None:
            if not self.bootstrap:
                hint = "--ssim-bootstrap-mode writes a draft"
                raise RayjobsError(f"there is no reference {relative} in {self.references}; {hint}")
            _read_through(video)
            draft = _keep(video, self.output_folder / "drafts" / relative)
            pytest.xfail(f"there is no reference {relative}; a draft to review is at {draft}")
        comparison = compare_videos(reference, video, metric)
        print(f"{relative}: {comparison}")
        self.test.user_properties.extend(comparison.as_json().items())
        if shortfall := comparison.shortfall(min_mean, min_frame):
            kept = _keep(video, self.output_folder / "failures" / relative)
            picture = kept.with_name(f"{kept.name}.png")
            comparison.write_picture(picture)
            raise RayjobsError(
                f"{shortfall}\nreference: {reference}\ngenerated: {kept}\nworst frame: {picture}"
            )
        return comparison

    def _relative_name(self, video: Path, name: str | None) -> str:
        if name is None:
            # A model's id may have a slash in it, and two classes may each have a test of one name.
            test = ".".join(filter(None, (getattr(self.test.cls, "__name__", ""), self.test.name)))
            name = f"{self.test.path.stem}/{quote(test, safe='[] +=,')}{video.suffix}"
        if not name or name.startswith("/") or ".." in PurePosixPath(name).parts:
            raise UsageError(f"a reference's name must be a path inside its tier, not {name!r}")
        return f"{'full_quality' if self.full_quality else 'default'}/{name}"


@pytest.fixture
def ssim(request: pytest.FixtureRequest) -> Ssim:
    config, here = request.config, request.path.parent
    folder = here / config.getini("ssim_reference_dir")
    repository = config.getoption("--ssim-reference-repo") or config.getini("ssim_reference_repo") or None
    if repository and is_folder(named := config.invocation_params.dir / Path(repository).expanduser()):
        folder, repository = named, None
    return Ssim(
        full_quality=config.getoption("--ssim-full-quality"),
        bootstrap=config.getoption("--ssim-bootstrap-mode"),
        references=References(folder, repository, not config.getoption("--skip-ssim-reference-download")),
        output_folder=here / config.getini("ssim_output_dir"),
        test=request.node,
    )


def _read_through(video: Path) -> None:
    """A damaged video must not become a reference."""
    from rayjobs.video.reader import read_every_frame

    for _ in read_every_frame(video):
        pass


def _keep(video: Path, copy: Path) -> Path:
    copy.parent.mkdir(parents=True, exist_ok=True)
    with video.open("rb") as source, atomic_writer(copy) as target:
        shutil.copyfileobj(source, target)
    return copy
