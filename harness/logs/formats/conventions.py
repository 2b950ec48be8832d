"""What a span's attributes mean, under whichever conventions it follows."""

from harness.logs.formats.attributes import Attributes
from harness.logs.formats.langfuse import langfuse_meaning
from harness.logs.formats.mlflow import mlflow_meaning
from harness.logs.formats.openinference import openinference_meaning
from harness.logs.formats.otel_genai import genai_meaning
from harness.logs.traces.span import Span, teams_own

_CONVENTIONS = (genai_meaning, mlflow_meaning, openinference_meaning, langfuse_meaning)
"""Where a span follows several, the later wins."""


def described(span: Span, attributes: Attributes) -> Span:
    own = teams_own(attributes)
    for convention in _CONVENTIONS:
        for field, value in convention(attributes).items():
            if value:
                setattr(span, field, value)
    span.metadata = own | span.metadata
    return span
