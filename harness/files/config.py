"""Reading a config."""

from pathlib import Path
from typing import Any

from harness.core.config.root import Config
from harness.core.errors import InputError
from harness.core.secrets import declare_secrets_of
from harness.files.documents import read_document, validate
from harness.files.opening import StrPath

USUAL_NAME = "harness.yaml"


def load_config(source: StrPath | Config, **overrides: Any) -> Config:
    """The config in a YAML file or a project's folder, with the overrides that are not None."""
    if isinstance(source, Config):
        config = source.model_copy(update={"folder": source.folder.absolute()})
    else:
        path = Path(source, USUAL_NAME) if Path(source).is_dir() else Path(source)
        try:
            config = read_document(path, Config)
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
    return validate(Config, chosen | given, "option") if given else config
