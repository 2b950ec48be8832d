"""Charts for pages: described here, and drawn in the browser by plotly.js.

    figure = chart(
        LineSeries(arm, x=turns, y=means, bounds=intervals),
        Points("people", x=turns, y=ratings, bounds=rating_intervals),
        Reference(y=0),
        title="Quality by turn", x="Turn", y="Score",
    )

and `{{ figure }}` in a template. An axis takes numbers, times or names, and a `None` breaks a line.
Names stay text.
"""

import html
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import groupby
from typing import Any

from markupsafe import Markup

from harness.core import jsonio
from harness.core.wording import number
from harness.report.text import Tone, plain

Value = float | str | datetime | None
Bounds = Sequence[float] | None
Spec = dict[str, Any]

_COLORS = 10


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
    """Bars, stacked on the chart's other bars. They are horizontal where y holds names."""


@dataclass(frozen=True)
class Reference:
    """A dashed line across the chart, at one x or one y."""

    x: Value = None
    y: Value = None
    label: str = ""


Mark = LineSeries | Points | Bars | Reference


def chart(
    *marks: Mark,
    title: str,
    x: str = "",
    y: str = "",
    x_range: Bounds = None,
    y_range: Bounds = None,
    caption: str = "",
) -> Markup:
    """A figure with a title, a legend that hides and shows series, and labelled axes."""
    series = [mark for mark in marks if isinstance(mark, _Series)]
    colors: dict[str, str] = {}
    for each in series:
        colors.setdefault(each.name, css_color(len(colors) if each.color is None else each.color))
    layout = {
        "xaxis": _axis(x, [value for each in series for value in each.x], x_range),
        "yaxis": _axis(y, [value for each in series for value in each.y], y_range),
        "shapes": [_shape(mark) for mark in marks if isinstance(mark, Reference)],
    }
    data = [trace for each in series for trace in _traces(each, colors[each.name])]
    legend = Markup().join(
        Markup('<button aria-pressed="true" style="--color:{}" value="{}">{}</button>').format(
            color, _text(name), plain(name)
        )
        for name, color in colors.items()
        if name
    )
    return Markup(
        '<figure class="chart"><h3>{title}</h3><div class="legend">{legend}</div>'
        '<div class="plot" role="img" aria-label="{title}" data-figure="{figure}"></div>'
        "<figcaption>{caption}</figcaption></figure>"
    ).format(
        title=plain(title),
        legend=legend,
        figure=jsonio.dumps({"data": data, "layout": layout}).decode(),
        caption=plain(caption),
    )


def css_color(color: int | Tone) -> str:
    return f"var(--series-{color % _COLORS})" if isinstance(color, int) else f"var(--{color})"


def _text(text: str) -> str:
    """Escape a label, in which plotly.js would read a few HTML tags."""
    return html.escape(plain(text), quote=False)


def _value(value: Value) -> Value:
    return _text(value) if isinstance(value, str) else value


def _axis(title: str, values: list[Value], bounds: Bounds) -> Spec:
    axis: Spec = {"title": {"text": _text(title)}, "range": bounds}
    if any(isinstance(value, str) for value in values):
        order = [_value(name) for name in dict.fromkeys(values)]
        return axis | {"type": "category", "categoryarray": order}
    if any(isinstance(value, datetime) for value in values):
        times = {value for value in values if isinstance(value, datetime)}
        if len(times) == 1:  # which would get ticks a millisecond apart
            axis["range"] = [min(times) + timedelta(days=days) for days in (-2, 2)]
        return axis | {"type": "date"}
    # A short axis of turns or counts would otherwise get ticks at halves.
    if not any(abs(end) > 10 for end in bounds or ()) and all(
        isinstance(value, int) and abs(value) <= 10 for value in values
    ):
        axis["dtick"] = 1
    return axis | {"type": "linear"}


def _shape(mark: Reference) -> Spec:
    label: Spec = {"text": _text(mark.label), "font": {"size": 11, "color": "var(--muted)"}}
    label |= {"textposition": "end", "yanchor": "bottom"}
    if mark.x is None:
        place = {"xref": "paper", "x0": 0, "x1": 1, "y0": mark.y, "y1": mark.y}
    else:
        place = {"yref": "paper", "y0": 0, "y1": 1, "x0": _value(mark.x), "x1": _value(mark.x)}
        label |= {"textangle": 0, "xanchor": "right", "yanchor": "top"}
    line = {"color": "var(--muted)", "width": 1, "dash": "dash"}
    return {"type": "line", "line": line, **place, "label": label}


def _traces(series: _Series, color: str) -> Iterator[Spec]:
    horizontal = any(isinstance(value, str) for value in series.y)
    trace: Spec = {
        "name": _text(series.name),
        "x": [_value(value) for value in series.x],
        "y": [_value(value) for value in series.y],
        "marker": {"color": color},
        "hovertext": [_hover(series, index, horizontal) for index in range(len(series.x))],
    }
    if series.links:
        trace["customdata"] = series.links
    if isinstance(series, LineSeries):
        yield from _bands(series, color)
        line = {"color": color, "dash": "dash" if series.dashed else "solid"}
        dotted = not series.dashed and len(series.x) <= 40
        trace |= {"mode": "lines+markers" if dotted else "lines", "line": line}
        # A point with no neighbour has no band, so it gets a bar.
        known = [False, *(value is not None for value in series.y), False]
        alone = [None if known[i] or known[i + 2] else b for i, b in enumerate(series.bounds)]
        yield trace | {"error_y": _error_bars(series.y, alone, color)}
    elif isinstance(series, Points):
        x_bounds, y_bounds = (series.bounds, ()) if horizontal else (series.x_bounds, series.bounds)
        trace["error_x"] = _error_bars(series.x, x_bounds, color)
        trace["error_y"] = _error_bars(series.y, y_bounds, color)
        yield trace | {"mode": "markers", "marker": {"color": color, "size": 8}}
    else:
        yield trace | {"type": "bar", "orientation": "h" if horizontal else "v"}


def _bands(line: LineSeries, color: str) -> Iterator[Spec]:
    for known, stretch in groupby(zip(line.x, line.bounds, strict=False), lambda p: bool(p[1])):
        if known:
            points = [(_value(x), bounds) for x, bounds in stretch if bounds]
            outline = [(x, b[1]) for x, b in points] + [(x, b[0]) for x, b in reversed(points)]
            xs, ys = zip(*outline, strict=True)
            fill = {"mode": "none", "fill": "toself", "fillcolor": color, "opacity": 0.16}
            yield fill | {"name": _text(line.name), "x": xs, "y": ys, "hoverinfo": "skip"}


def _error_bars(values: Sequence[Any], bounds: Sequence[Bounds], color: str) -> Spec | None:
    if not any(bounds):
        return None
    points = list(zip(values, bounds, strict=True))
    above = [ends[1] - value if ends and value is not None else None for value, ends in points]
    below = [value - ends[0] if ends and value is not None else None for value, ends in points]
    return {"array": above, "arrayminus": below, "color": color, "thickness": 1.5, "width": 3}


def _hover(series: _Series, index: int, horizontal: bool) -> str:
    x, y = _format(series.x[index]), _format(series.y[index])
    place, value = (y, x) if horizontal else (x, y)
    if series.bounds and (bounds := series.bounds[index]):
        value += f" [{_format(bounds[0])}, {_format(bounds[1])}]"
    lines = [series.name, f"{place}: {value}", series.notes[index] if series.notes else ""]
    return "<br>".join(_text(line) for line in lines if line)


def _format(value: Value) -> str:
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M}"
    return value if isinstance(value, str) else number(value, 0 if isinstance(value, int) else 3)
