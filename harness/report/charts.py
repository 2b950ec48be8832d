"""Charts for pages: plain SVG, which needs no script and takes its colours from the page.

    Chart(
        [LineSeries(arm, x=turns, y=means, bounds=intervals), Reference(y=0)],
        "Quality by turn", x="Turn", y="Score",
    )

An axis takes numbers, times or names, and a `None` breaks a line. Names stay text.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from typing import Any, NamedTuple, cast

from markupsafe import Markup, escape

from harness.core.wording import number
from harness.report.axes import Axis
from harness.report.text import Tone, plain

Value = float | str | datetime | None
Bounds = Sequence[float] | None

_COLORS = 10
_MOST_DOTS = 40
"""On a line. A longer one has about as many places for the pointer, and shows none."""


@dataclass(frozen=True)
class _Series:
    name: str
    """Series of one name share a colour and an entry in the legend. An empty name has no entry."""
    x: Sequence[Value]
    y: Sequence[Value]
    bounds: Sequence[Bounds] = ()
    """An interval for each point: along y, or along x where y holds names."""
    notes: Sequence[str] = ()
    """More to say about each point when the pointer is on it."""
    links: Sequence[str] = ()
    """Where a click on each point leads."""
    color: int | Tone | None = None
    """A place in the palette or a tone. By default, names take places in the order they come."""


@dataclass(frozen=True)
class LineSeries(_Series):
    """A line, with its intervals as a band."""

    dashed: bool = False


@dataclass(frozen=True)
class Points(_Series):
    """Points, with their intervals as error bars."""

    x_bounds: Sequence[Bounds] = ()


@dataclass(frozen=True)
class Bars(_Series):
    """A horizontal bar for each name in y, stacked on the chart's other bars."""


@dataclass(frozen=True)
class Reference:
    """A dashed line across the chart, at one x or one y."""

    x: Value = None
    y: Value = None
    label: str = ""


Mark = LineSeries | Points | Bars | Reference


class _Point(NamedTuple):
    place: int
    """Its index in its series."""
    x: Any
    y: Any
    x_span: Sequence[float]
    y_span: Sequence[float]
    """The ends of its interval or its bar, if it has one."""


@dataclass(frozen=True)
class Chart:
    """A figure with labelled axes, and a legend that hides and shows series."""

    marks: Sequence[Mark]
    title: str
    x: str = ""
    y: str = ""
    x_range: Bounds = None
    y_range: Bounds = None
    caption: str = ""

    def __html__(self) -> Markup:
        return _figure(self)


def _figure(chart: Chart) -> Markup:
    marks = chart.marks
    stacks: dict[Value, float] = {}
    series = [(mark, list(_points(mark, stacks))) for mark in marks if isinstance(mark, _Series)]
    references = [mark for mark in marks if isinstance(mark, Reference)]
    points = [point for _, own in series for point in own]
    xs = [value for point in points for value in (point.x, *point.x_span)]
    ys = [value for point in points for value in (point.y, *point.y_span)]
    plot = _Plot(
        Axis(xs + [each.x for each in references if each.x is not None], chart.x_range),
        Axis(ys + [each.y for each in references if each.y is not None], chart.y_range),
    )
    colors: dict[str, str] = {}
    for each, _ in series:
        colors.setdefault(each.name, css_color(len(colors) if each.color is None else each.color))
    drawn = [*plot.axes(chart.x), *map(plot.reference, references)]
    for each, own in series:
        look = {"class": "series", "data-name": each.name, "style": f"--color:{colors[each.name]}"}
        drawn.append(_tag("g", *plot.series(each, own), **look))
    legend = [
        _tag("button", name, value=name, style=f"--color:{color}", **{"aria-pressed": "true"})
        for name, color in colors.items()
        if name
    ]
    return Markup(
        '<figure class="chart"><h3>{title}</h3><div class="legend">{legend}</div>'
        '<div class="plot" style="--label-length:{longest}"><span>{y}</span>'
        '<svg role="img" aria-label="{title}" height="{height}">{drawn}</svg></div>'
        "<figcaption>{caption}</figcaption></figure>"
    ).format(
        title=plain(chart.title),
        legend=Markup().join(legend),
        longest=max((len(label) for _, label in plot.y.ticks), default=0),
        y=plain(chart.y),
        height=26 * len(plot.y.names) or 220,
        drawn=Markup().join(drawn),
        caption=plain(chart.caption),
    )


def css_color(color: int | Tone) -> str:
    return f"var(--series-{color % _COLORS})" if isinstance(color, int) else f"var(--{color})"


def _points(series: _Series, stacks: dict[Value, float]) -> Iterator[_Point]:
    """The points that have a place. A bar starts where the last one in `stacks` ended."""
    for index, (x, y) in enumerate(zip(series.x, series.y, strict=True)):
        if _is_known(x) and _is_known(y):
            span = _span(series.bounds, index)
            if isinstance(series, Bars):
                start = stacks.get(y, 0)
                stacks[y] = start + cast(float, x)
                span = (start, stacks[y])
            across = _span(series.x_bounds, index) if isinstance(series, Points) else ()
            yield _Point(index, x, y, *((span, ()) if isinstance(y, str) else (across, span)))


def _is_known(value: Value) -> bool:
    return math.isfinite(value) if isinstance(value, float) else value is not None


def _span(bounds: Sequence[Bounds], index: int) -> Sequence[float]:
    ends = bounds[index] if bounds else None
    return ends if ends and all(map(_is_known, ends)) else ()


@dataclass(frozen=True)
class _Plot:
    """Draws in percent of its size, so that it fits any width and its text keeps one size."""

    x: Axis
    y: Axis

    def at(self, x: Any, y: Any) -> tuple[float, float]:
        """From the left and from the top. Numbers rise, and names are listed downwards."""
        along = self.y.percent(y) if y is not None else 0
        down = along if self.y.names else round(100 - along, 2)
        return self.x.percent(x) if x is not None else 0, down

    def axes(self, x_title: str) -> Iterator[Markup]:
        for value, label in self.y.ticks:
            _, y = self.at(None, value)
            yield _line(0, y, 100, y, "gridline")
            yield _text(label, 0, y, "end", dx=-8, dy=4)
        for value, label in self.x.ticks:
            yield _text(label, self.x.percent(value), 100, "middle", dy=18)
        yield _text(x_title, 50, 100, "middle", dy=36)

    def reference(self, mark: Reference) -> Markup:
        x, y = self.at(mark.x, mark.y)
        if mark.x is None:
            return _line(0, y, 100, y, "reference") + _text(mark.label, 100, y, "end", dy=-4)
        anchor, shift = ("end", -4) if x > 50 else ("start", 4)
        return _line(x, 0, x, 100, "reference") + _text(mark.label, x, 0, anchor, dx=shift, dy=4)

    def series(self, series: _Series, points: list[_Point]) -> Iterator[Markup]:
        if not isinstance(series, LineSeries):
            for point in points:
                shape = self.bar(point) if isinstance(series, Bars) else self.dot(point, 4, True)
                yield _with_note(shape, series, point)
            return
        is_dotted = not series.dashed and len(points) <= _MOST_DOTS
        for run in _unbroken(points):
            for banded in _unbroken([point for point in run if point.y_span]):
                edges = [[self.at(p.x, p.y_span[end]) for p in banded] for end in (0, 1)]
                yield _through([*edges[0], *reversed(edges[1])], "band")
            yield _through([self.at(p.x, p.y) for p in run], "dashed" if series.dashed else "line")
            is_alone = len(run) == 1  # it has no band, so it gets a bar
            for point in run[:: 1 if series.links else math.ceil(len(points) / _MOST_DOTS)]:
                dot = self.dot(point, 3 if is_dotted or is_alone else 0.01, is_alone)
                yield _with_note(dot, series, point)

    def dot(self, point: _Point, radius: float, with_intervals: bool) -> Markup:
        across = [self.at(end, point.y) for end in point.x_span]
        upright = [self.at(point.x, end) for end in point.y_span]
        spans = filter(None, (across, upright) if with_intervals else ())
        intervals = Markup().join(_line(*start, *end, "line") for start, end in spans)
        x, y = self.at(point.x, point.y)
        return intervals + _tag("circle", cx=f"{x}%", cy=f"{y}%", r=radius)

    def bar(self, point: _Point) -> Markup:
        left, right = map(self.x.percent, point.x_span)
        height = 60 / len(self.y.names)
        top = self.y.percent(point.y) - height / 2
        box = {"x": left, "y": top, "width": right - left, "height": height}
        return _tag("rect", **{name: f"{value:.2f}%" for name, value in box.items()})


def _unbroken(points: list[_Point]) -> list[list[_Point]]:
    """Split the points wherever one is missing."""
    runs = groupby(enumerate(points), lambda pair: pair[1].place - pair[0])
    return [[point for _, point in run] for _, run in runs]


def _tag(tag: str, /, *content: str, **attributes: object) -> Markup:
    given = "".join(f' {name}="{escape(plain(value))}"' for name, value in attributes.items())
    inside = "".join(each if isinstance(each, Markup) else escape(plain(each)) for each in content)
    return Markup(f"<{tag}{given}>{inside}</{tag}>")


def _line(x1: float, y1: float, x2: float, y2: float, kind: str) -> Markup:
    return Markup(f'<line class="{kind}" x1="{x1}%" y1="{y1}%" x2="{x2}%" y2="{y2}%"/>')


def _text(text: str, x: float, y: float, anchor: str, **shift: int) -> Markup:
    return _tag("text", text, x=f"{x}%", y=f"{y}%", **shift, **{"text-anchor": anchor})


def _through(places: list[tuple[float, float]], kind: str) -> Markup:
    """A polyline takes no percentages, so it gets a frame that is 100 by 100 and stretches."""
    line = _tag("polyline", points=" ".join(f"{x},{y}" for x, y in places), **{"class": kind})
    return _tag("svg", line, viewBox="0 0 100 100", preserveAspectRatio="none")


def _with_note(shape: Markup, series: _Series, point: _Point) -> Markup:
    """Add what the pointer shows, and the link."""
    where, value = map(_format, (point.y, point.x) if isinstance(point.y, str) else point[1:3])
    if bounds := _span(series.bounds, point.place):
        value += f" [{_format(bounds[0])}, {_format(bounds[1])}]"
    lines = [series.name, f"{where}: {value}", series.notes[point.place] if series.notes else ""]
    note = _tag("title", "\n".join(filter(None, lines)))
    if series.links:
        return _tag("a", note, shape, href=series.links[point.place])
    return _tag("g", note, shape)


def _format(value: Value) -> str:
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M}"
    return value if isinstance(value, str) else number(value, 0 if isinstance(value, int) else 3)
