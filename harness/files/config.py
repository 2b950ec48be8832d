"""Reading a config."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness.core.config.root import Config
from harness.core.errors import InputError
from harness.core.secrets import declare_secrets_of
from harness.files.documents import read_document, validate
from harness.files.objects import with_objects_hashed
from harness.files.opening import StrPath

USUAL_NAME = "harness.yaml"
ConfigSource = StrPath | Config | Mapping[str, Any]


def load_config(source: ConfigSource, **overrides: Any) -> Config:
    """The config in a YAML file, a project's folder or a dict, with any overrides but None."""
    if isinstance(source, Mapping):
        source = validate(Config, dict(source), "config")
    if isinstance(source, Config):
        config = source.model_copy(update={"folder": source.folder.absolute()})
    else:
        path = Path(source, USUAL_NAME) if Path(source).is_dir() else Path(source)
        if path.name == USUAL_NAME and not path.exists():
            raise InputError(f"{path}: no such file; name your config, or run `harness init`")
        try:
            # A gate that is half commented out would let every run pass.
            config = read_document(path, Config, never_blank=["gate"])
        except InputError as error:
            if ": criteria: unknown key" not in str(error):
                raise
            advice = "name it in a config, as `judge: {model: ..., rubric: ...}`"
            raise InputError(f"{path} is a rubric: {advice}") from None
        config = config.model_copy(update={"folder": path.absolute().parent})
    declare_secrets_of(config)
    given = {key: value for key, value in overrides.items() if value is not None}
    # A default must stay unset, since some are refused where a choice is not.
    chosen = {key: getattr(config, key) for key in {*config.model_fields_set, "folder"}}
    return with_objects_hashed(validate(Config, chosen | given, "option") if given else config)
