"""Models in the Hugging Face cache.

The client's errors and utilities load its HTTP stack, so they are imported only when needed.
"""

import glob
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from errno import ENOSPC
from fnmatch import fnmatch
from pathlib import Path
from typing import TYPE_CHECKING

import huggingface_hub as hub
from huggingface_hub import constants

from harness.core.architecture import MODELOPT_FILE
from harness.core.errors import HarnessError, InfrastructureError, InputError
from harness.core.model import Model
from harness.core.progress import ProgressFn
from harness.runtime.provision.disk import GB, require_space

if TYPE_CHECKING:
    from huggingface_hub.hf_api import RepoSibling

REPORT_INTERVAL_S = 10

_WEIGHTS = ("*.safetensors", "*.bin", "*.pt")  # best first
_OTHER_FORMATS = ("*/*", "*.pth", "*.h5", "*.msgpack", "*.ot", "*.onnx", "*.tflite", "*.gguf")


def is_offline() -> bool:
    return bool(constants.HF_HUB_OFFLINE)


def cached_snapshot(model: Model) -> Path | None:
    """The model's folder in the cache, complete or not. Asks no server."""
    from huggingface_hub import errors, utils

    try:
        utils.validate_repo_id(model.id)  # type: ignore[attr-defined]
    except errors.HFValidationError:
        raise InputError(f"{model.id!r} is neither a hub id (org/name) nor a folder") from None
    config = hub.try_to_load_from_cache(model.id, "config.json", revision=model.revision)
    if isinstance(config, str):
        return Path(config).parent
    return None


def download_config(model: Model) -> Path:
    from huggingface_hub import errors

    with _hub_errors(model):
        with suppress(errors.EntryNotFoundError):
            hub.hf_hub_download(model.id, MODELOPT_FILE, revision=model.revision)
        return Path(hub.hf_hub_download(model.id, "config.json", revision=model.revision))


def download(model: Model, needs_weights: bool, say: ProgressFn) -> Path:
    """Check the token and the disk, then fetch what the cache lacks."""
    with _hub_errors(model):
        info = hub.model_info(model.id, revision=model.revision, files_metadata=True, timeout=30)
        if info.gated:
            hub.auth_check(model.id)
        sizes = {file.rfilename: file.size or 0 for file in info.siblings or []}
        small, weights = wanted_files(sizes)
        wanted = list(small)
        if needs_weights:
            wanted += weights

        files = [file for file in info.siblings or [] if file.rfilename in wanted]

        def missing_bytes() -> int:
            return sum(file.size or 0 for file in files if not _is_cached(model, info.sha, file))

        if total := missing_bytes():
            require_space(Path(constants.HF_HUB_CACHE), total + GB, model.id, "HF_HOME")
            say(f"downloading {model.id}: {total / GB:.1f} GB")
        with _every(REPORT_INTERVAL_S, lambda: say(f"  {missing_bytes() / GB:.1f} GB to go")):
            # Small files first, so that a snapshot with all its weights is whole.
            for names in (small, wanted):
                patterns = [glob.escape(name) for name in names]
                folder = hub.snapshot_download(
                    model.id, revision=model.revision, allow_patterns=patterns
                )
    return Path(folder)


def wanted_files(sizes: Mapping[str, int]) -> tuple[list[str], list[str]]:
    """A repository's supporting files, and its weights in the one format that SGLang prefers."""
    names = [name for name in sizes if not any(fnmatch(name, p) for p in _OTHER_FORMATS)]
    formats = [[name for name in names if fnmatch(name, pattern)] for pattern in _WEIGHTS]
    small = [name for name in names if not any(name in files for files in formats)]
    return small, next(filter(None, formats), [])


def _is_cached(model: Model, commit: str | None, file: "RepoSibling") -> bool:
    """A new commit only links to the blob of a file that it did not change."""
    repository = Path(constants.HF_HUB_CACHE, f"models--{model.id.replace('/', '--')}")
    blob = file.lfs.sha256 if file.lfs else file.blob_id
    if blob and (repository / "blobs" / blob).is_file():
        return True
    return isinstance(hub.try_to_load_from_cache(model.id, file.rfilename, revision=commit), str)


@contextmanager
def _every(interval_s: float, report: Callable[[], None]) -> Iterator[None]:
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(interval_s):
            report()

    threading.Thread(target=repeat, daemon=True).start()
    try:
        yield
    finally:
        done.set()


@contextmanager
def _hub_errors(model: Model) -> Iterator[None]:
    from huggingface_hub import errors
    from huggingface_hub.utils.tqdm import disable_progress_bars

    disable_progress_bars()
    try:
        yield
    except HarnessError:
        raise
    except errors.GatedRepoError:
        raise InfrastructureError(f"{model.id} is gated, and {_token_advice()}") from None
    except errors.RevisionNotFoundError:
        raise InputError(f"{model.id} has no revision {model.revision}") from None
    except errors.RepositoryNotFoundError:
        raise InputError(
            f"{model.id} is not on the hub, or private and {_token_advice()}"
        ) from None
    except Exception as error:  # its HTTP library, and so its errors, differ between releases
        raise InfrastructureError(f"cannot download {model.id}: {_cause_of(error)}") from None


def _cause_of(error: Exception) -> str:
    if is_offline():
        return "HF_HUB_OFFLINE is set"
    cause = " ".join(str(error).split())[:300]
    if getattr(error, "filename", None) or getattr(error, "errno", 0) == ENOSPC:
        return cause  # the fault is on this machine
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status is None or status == 429 or status >= 500:
        return f"the hub did not answer ({cause})"
    return cause


def _token_advice() -> str:
    if hub.get_token():
        return "the token has no access to it"
    return "no token is set (HF_TOKEN)"
