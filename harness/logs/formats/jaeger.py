"""OpenTelemetry traces as Jaeger's page and API give them."""

from collections.abc import Iterator
from typing import Any

from harness.logs.formats.attributes import Attributes
from harness.logs.formats.base import LogFormat, Placed, Record
from harness.logs.formats.opentelemetry import described
from harness.logs.payloads import value_at
from harness.logs.traces.span import Span


class JaegerTrace(LogFormat):
    name = "Jaeger traces"

    def recognises(self, value: Record) -> bool:
        return "traceID" in value and "spans" in value

    def read(self, place: str, value: Record, file_name: str | None) -> Iterator[Placed]:
        for logged in value["spans"]:
            tags = _attributes(logged.get("tags"))
            start = int(logged["startTime"])
            span = Span(
                trace=str(value["traceID"]),
                id=str(logged["spanID"]),
                parent=value_at(logged, "references", 0, "spanID"),
                name=str(logged.get("operationName")),
                start=start / 1e6,
                end=(start + int(logged["duration"])) / 1e6,
                error=tags.get("otel.status_description", "error") if tags.get("error") else None,
            )
            logs = [_attributes(each.get("fields")) for each in logged.get("logs") or ()]
            events = [(fields.get("event"), fields) for fields in logs]
            yield from ((place, each) for each in described(span, tags, events))


def _attributes(tags: Any) -> Attributes:
    return {tag["key"]: tag["value"] for tag in tags or ()}
