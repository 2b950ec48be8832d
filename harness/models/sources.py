"""What a model's files say, in a folder or on the hub, without fetching its weights."""

import hashlib
import re
from pathlib import Path
from typing import Any

from harness.core import jsonio
from harness.core.errors import InputError
from harness.core.hashing import content_hash
from harness.store.files import file_hash

_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin", "adapter_model.safetensors")
_DECIDING_FILES = (
    "config.json",
    "adapter_config.json",
    "generation_config.json",
    "chat_template.jinja",
    "chat_template.json",
    "tokenizer_config.json",
    "tokenizer.json",
    "special_tokens_map.json",
    "engagement.json",
)
_SAMPLES = 1024
_SAMPLE_BYTES = 16384


def locate(model: str, folder: Path) -> str:
    """The source of a model: the absolute path of its folder, or else its hub id."""
    path = (folder / Path(model).expanduser()).resolve()
    if path.is_dir():
        return str(path)
    if path.exists() or not _HUB_ID.fullmatch(model):
        raise InputError(f"expected a model's folder or a hub id, and {path} is not a folder")
    return model


def file_of(source: str, name: str) -> Path | None:
    """One of the model's small files, or None if it has no such file."""
    if Path(source).is_absolute():
        return _at_hand(source, name)
    found = _from_hub(source, name, dry_run=False)
    return Path(found) if found else None


def read_config(source: str) -> dict[str, Any]:
    config = read_settings(source, "config.json")
    if config is None:
        raise _no_such_model(source)
    return config


def read_settings(source: str, name: str) -> dict[str, Any] | None:
    path = file_of(source, name)
    if path is None:
        return None
    try:
        settings = jsonio.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {error}") from None
    if not isinstance(settings, dict):
        raise InputError(f"{path} is not a JSON object")
    return settings


def weight_bytes(source: str) -> int | None:
    for name in _WEIGHT_FILES:
        index = read_settings(source, f"{name}.index.json") or {}
        if size := index.get("metadata", {}).get("total_size") or _size(source, name):
            return int(size)
    return None


def revision(source: str) -> str | None:
    """A hub model's commit, or a hash of a folder's weights.

    Files over 16 MiB are sampled at even steps, since training changes them all over and reading
    a large model once more would take minutes.
    """
    if not Path(source).is_absolute():
        found = _at_hand(source, "config.json") or _at_hand(source, "adapter_config.json")
        return found.parent.name if found else None
    digest = hashlib.sha256()
    for file in sorted(Path(source).iterdir()):
        if file.suffix == ".safetensors" or file.match("*model*.bin"):
            size = file.stat().st_size
            with file.open("rb") as stream:
                for offset in range(0, size, max(size // _SAMPLES, _SAMPLE_BYTES)):
                    stream.seek(offset)
                    digest.update(stream.read(_SAMPLE_BYTES))
    return digest.hexdigest()[:16]


def deciding_files(model: str, folder: Path, lora_base: str | None) -> dict[str, str | None]:
    """Hash what decides a model's replies, by name: its weights, its settings and a LoRA's base.

    It fetches nothing, and a model that is not at hand has no files.
    """
    try:
        source = locate(model, folder)
        files = _own_files(source)
        if _at_hand(source, "adapter_config.json"):
            adapter = read_settings(source, "adapter_config.json") or {}
            base = locate(lora_base or adapter.get("base_model_name_or_path") or "?", folder)
            files |= {f"base/{name}": state for name, state in _own_files(base).items()}
    except InputError:
        return {}
    return files


def _own_files(source: str) -> dict[str, str | None]:
    weights = revision(source)
    if not Path(source).is_absolute():  # a commit covers every file
        return {"weights": weights} if weights else {}
    paths = {name: file_of(source, name) for name in _DECIDING_FILES}
    settings = {name: file_hash(path)[:16] if path else None for name, path in paths.items()}
    return {"weights": weights, **settings}


def weights_hash(source: str) -> str:
    """Hash every byte of a model that has been loaded, alike in a folder and on the hub."""
    config = _at_hand(source, "config.json")
    folder = config.parent if config else Path(source)
    files = sorted(folder.glob("model*.safetensors")) or sorted(folder.glob("pytorch_model*.bin"))
    # The hub's cache names each large file by its SHA-256.
    blobs = [path.resolve() for path in files]
    return content_hash(
        [b.name if re.fullmatch("[0-9a-f]{64}", b.name) else file_hash(b) for b in blobs]
    )


def _no_such_model(source: str) -> InputError:
    if Path(source).is_absolute():
        return InputError(f"{source} cannot be loaded as a model: it has no config.json")
    return InputError(
        f"{source} is not a folder, and the hub gave no such model; "
        "check the name, the network and, for a private model, HF_TOKEN"
    )


def _size(source: str, name: str) -> int | None:
    if path := _at_hand(source, name):
        return path.stat().st_size
    found = None if Path(source).is_absolute() else _from_hub(source, name, dry_run=True)
    return found.file_size if found else None


def _at_hand(source: str, name: str) -> Path | None:
    """A file in the model's folder, or in the hub's cache. It fetches nothing."""
    if Path(source).is_absolute():
        return path if (path := Path(source, name)).is_file() else None
    from huggingface_hub import try_to_load_from_cache

    found = try_to_load_from_cache(source, name)
    return Path(found) if isinstance(found, str) else None


def _from_hub(source: str, name: str, *, dry_run: bool) -> Any:
    from huggingface_hub import errors, hf_hub_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    try:
        with disable_progress_bars():
            return hf_hub_download(source, name, dry_run=dry_run)
    except (errors.EntryNotFoundError, errors.DryRunError):
        return None
    except errors.GatedRepoError:
        raise InputError(f"{source} is gated: accept its terms and set HF_TOKEN") from None
    except errors.RepositoryNotFoundError:
        raise _no_such_model(source) from None
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"{source} is not a folder, and the hub did not give it: {cause}"
        ) from None
