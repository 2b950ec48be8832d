"""Chooses vLLM's tool parser from a model's chat template, for the forms that it plainly shows."""

from harness.core.config.serving import VllmSpec
from harness.models.sources import file_of, read_settings
from harness.models.written_calls import LIST_TAG, TAG, showing_calls

_OWN_CHOICES = {"--tool-call-parser", "--enable-auto-tool-choice", "--chat-template"}


def tool_flags(source: str, spec: VllmSpec) -> list[str]:
    """The flags without which vLLM refuses tools, unless the user gave some or none are known."""
    if _OWN_CHOICES & spec.flags().keys():
        return []
    template = _chat_template(source)
    if not (parser := _parser_for(template)):
        return []
    flags = ["--enable-auto-tool-choice", "--tool-call-parser", parser]
    mended = showing_calls(template)
    return ["--chat-template", mended, *flags] if mended else flags


def _chat_template(source: str) -> str:
    if path := file_of(source, "chat_template.jinja"):
        return path.read_text(encoding="utf-8", errors="replace")
    template = (read_settings(source, "tokenizer_config.json") or {}).get("chat_template")
    if isinstance(template, list):  # several, each with a name
        by_name = {each["name"]: each["template"] for each in template}
        template = by_name.get("tool_use") or by_name.get("default")
    return str(template)


def _parser_for(template: str) -> str | None:
    if LIST_TAG in template:
        return "granite"
    # Other families put XML between the same tags.
    if TAG in template and "<args-json-object>" in template:
        return "hermes"
    return None
