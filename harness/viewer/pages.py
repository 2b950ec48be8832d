"""The viewer's pages. Each is made from its address alone, so a reload or a link gives the same.

Requests are answered one at a time, which bounds memory and needs no lock.
"""

import os
import secrets
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeVar
from urllib.parse import urlencode

import polars as pl
from aiohttp import web
from multidict import MultiMapping
from pydantic import TypeAdapter, ValidationError

from harness.agreement.api import judge_agreement
from harness.agreement.queue import LabelQueue
from harness.analysis.stored import with_later_labels
from harness.core.errors import HarnessError, InputError
from harness.core.wording import estimate, plural
from harness.report.blocks import (
    Block,
    Headline,
    Notes,
    Tiles,
)
from harness.report.layouts import report_page
from harness.report.page import render_page
from harness.report.text import Link, plain
from harness.report.transcripts import messages_data, script_data
from harness.store.sealed import is_sealed, read_manifest
from harness.trends.api import trend_of, unfinished_runs
from harness.trends.rendering import trend_page
from harness.viewer.cases import FILTERS, ORDERS, CaseFilter, CaseList, ShownArm
from harness.viewer.runs import RunCatalog, ViewedRun
from harness.viewer.search import sessions_with, words_of

Query = MultiMapping[str]
T = TypeVar("T")

_CASES_A_PAGE = 50
_MOST_ARMS_AT_FIRST = 3
_ASSETS = ("viewer/viewer.css", "report/static/transcript.js", "viewer/viewer.js")
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def address(page: str, **parameters: Any) -> str:
    """A page's address, relative to any other page."""
    given = {name: value for name, value in parameters.items() if value is not None}
    return f"{page}?{urlencode(given, doseq=True)}"


def application(catalog: RunCatalog, key: str) -> web.Application:
    pages = _Pages(catalog)
    routes: dict[tuple[str, str], Callable[[Query], str]] = {
        ("GET", ""): pages.store,
        ("GET", "run"): pages.run,
        ("GET", "cases"): pages.cases,
        ("GET", "progress"): pages.message,
        ("GET", "label"): pages.label,
        ("POST", "label"): pages.save_label,
        ("POST", "count"): pages.count_labels,
    }

    async def answer(request: web.Request) -> web.Response:
        given, _, name = request.path[1:].partition("/")
        if not secrets.compare_digest(given.encode(errors="replace"), key.encode()):
            raise web.HTTPForbidden(text="Open the address that `harness view` printed.")
        if (page := routes.get((request.method, name))) is None:
            raise web.HTTPNotFound
        try:
            text, status = page(request.query), 200
        except (HarnessError, OSError) as error:
            text, status = pages.message(request.query, str(error)), 400
        return web.Response(text=text, status=status, content_type="text/html", headers=_HEADERS)

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", answer)
    return app


class _Pages:
    def __init__(self, catalog: RunCatalog) -> None:
        self._catalog = catalog
        self._case_list = lru_cache(1)(CaseList)
        self._search = lru_cache(1)(_search)
        self._queue = lru_cache(1)(_queue)
        self._pinned_arm = lru_cache(1)(self._find_pinned_arm)

    def message(self, query: Query, problem: str = "") -> str:
        """The progress of unfinished runs, and what kept another page from being made."""
        return self._with_progress(query, [Headline(problem, "unsure")] if problem else [])

    def store(self, query: Query) -> str:
        catalog = self._catalog
        catalog.scan()
        trend = trend_page(
            trend_of(catalog.store), lambda run: address("run", run=catalog.name_of(run))
        )
        return self._with_progress(query, trend)

    def run(self, query: Query) -> str:
        if not is_sealed(self._catalog.folder(query.get("run", ""))):
            return self.cases(query)
        run = self._catalog.open(query["run"])
        assert run.report, "a sealed run has one"
        report = with_later_labels(run.report, run.tables, run.results.manifest)
        return self._page("blocks.html", query, blocks=report_page(report))

    def cases(self, query: Query) -> str:
        run = self._catalog.open(query.get("run", ""), refresh="same_sessions" not in query)
        other, arms = self._shown_arms(run, query)
        listed = self._case_list(run, arms)
        metric = query["metric"] if query.get("metric") in listed.metrics else listed.first_metric
        given = {key: value for key, value in query.items() if value} | {"metric": metric}
        if tags := _named(listed.tags, query, "tag"):
            given["tag"] = tags[0]
        wanted = _parsed(CaseFilter, given)
        words = words_of(query.get("q", ""))
        rows = listed.matching(wanted, self._search(run, words) if words else None)

        pages = range(0, rows.height, _CASES_A_PAGE)
        case_id = query.get("case") or next(iter(rows["case_id"]), None)
        place = rows["case_id"].index_of(case_id)
        start = _parsed(int, query.get("from") or place or 0) // _CASES_A_PAGE * _CASES_A_PAGE
        start = start if start in pages else 0
        row = {} if place is None else rows.row(place, named=True)
        repeat = _parsed(int, query.get("repeat") or row.get("repeat", 0))
        case = listed.case(case_id, repeat, row.get("found_in")) if case_id else None

        def link(**changes: Any) -> str:
            kept = {key: query.getall(key) for key in query if key not in ("same_sessions", "from")}
            return address("cases", **kept | changes)

        choices = {
            "outcome": list(FILTERS["outcome"]),
            "change": list(FILTERS["change"]) if listed.changes else [],
            "end": listed.sessions["end_reason"].unique().sort().to_list(),
            "tag": listed.tags,
        }
        return self._page(
            "viewer/cases.html",
            query,
            run=run,
            other=other,
            runs=[each for each in self._catalog.folders if each != run.name],
            listed=listed,
            wanted=wanted,
            choices=choices,
            orders=ORDERS,
            rows=listed.described(rows.slice(start, _CASES_A_PAGE), metric),
            matches=rows.height,
            start=start,
            step=_CASES_A_PAGE,
            case_id=case_id,
            repeat=repeat,
            link=link,
            data=script_data({"case": case, "words": words}),
            **self._progress(query),
        )

    def label(self, query: Query, counted: Sequence[Block] = ()) -> str:
        queue = self._queue_for(query)
        rater = query.get("rater", "").strip() or os.environ.get("USER") or "rater"
        given = queue.labels_of(rater)
        # Nobody may skip ahead, since the labelled turns must stay a random sample.
        first_open = next(
            (i for i, item in enumerate(queue.items) if item not in given), len(queue.items)
        )
        at = max(0, min(_parsed(int, query.get("at") or first_open), first_open))
        item = queue.items[at] if at < len(queue.items) else None
        parts = list(map(messages_data, queue.messages(item))) if item else None

        def link(page: str, **changes: Any) -> str:
            kept = {"run": query["run"], "other": query.get("other"), "rater": rater}
            return address(page, **kept | changes)

        place = {"queue": queue, "rater": rater, "given": given, "at": at, "item": item}
        data = script_data({"toRate": parts})
        return self._page("viewer/label.html", query, data=data, link=link, blocks=counted, **place)

    def save_label(self, query: Query) -> str:
        rater, turn_id, metric = (query.get(name, "") for name in ("rater", "turn", "metric"))
        self._queue_for(query).save(rater, (turn_id, metric), _parsed(int, query.get("label")))
        return self.label(query)

    def count_labels(self, query: Query) -> str:
        queue = self._queue_for(query)
        if not queue.sheets:
            raise InputError("no label has been given yet")
        found = judge_agreement(queue.run, queue.sheets, baseline=queue.baseline)
        kappas = [
            (
                f"{c.metric}: the judge's kappa",
                estimate(c.kappa, c.ci95),
                f"On {plural(c.n, 'turn')}",
            )
            for c in found.criteria
        ]
        return self.label(query, [Tiles(kappas), Notes(found.notes)])

    def _queue_for(self, query: Query) -> LabelQueue:
        run = self._catalog.open(query.get("run", ""))
        other, _ = self._shown_arms(run, query)
        if run.copy or (other and other.copy):
            raise InputError("turns are labelled once their run is sealed")
        return self._queue(run, other)

    def _shown_arms(
        self, run: ViewedRun, query: Query
    ) -> tuple[ViewedRun | None, tuple[ShownArm, ...]]:
        """The other run and the arms that the address names, or else those of the report."""
        own = list(run.results.manifest.arms)
        usual = own if len(own) <= _MOST_ARMS_AT_FIRST else [own[0], own[-1]]
        chosen = _named(own, query, "arm") or usual
        arms = [ShownArm(run, arm) for arm in chosen]
        pinned_run, pinned_arm = self._pinned_arm(run)
        if (name := query.get("other", pinned_run)) in (None, "", run.name):
            return None, tuple(arms)
        other = self._catalog.open(str(name))
        theirs = list(other.results.manifest.arms)
        first = pinned_arm if name == pinned_run else chosen[-1]
        chosen = _named(theirs, query, "other_arm") or [first if first in theirs else theirs[0]]
        return other, (*(ShownArm(other, arm) for arm in chosen), *arms)

    def _find_pinned_arm(self, run: ViewedRun) -> tuple[str | None, str]:
        return (self._catalog.named_by_id(run.pin[0]), run.pin[1]) if run.pin else (None, "")

    def _with_progress(self, query: Query, blocks: Sequence[Block]) -> str:
        return self._page("viewer/page.html", query, blocks=blocks, **self._progress(query))

    def _progress(self, query: Query) -> dict[str, Any]:
        """The unfinished runs of the page: its own run, or else all of the store."""
        catalog, name = self._catalog, query.get("run")
        place = catalog.folders.get(name) if name else catalog.store
        unfinished = [
            (
                Link(catalog.name_of(folder), address("cases", run=catalog.name_of(folder))),
                at,
                *catalog.progress(folder),
            )
            for folder, at in (unfinished_runs(place) if place else {}).items()
        ]
        return {"unfinished": unfinished, "progress_address": address("progress", run=name)}

    def _page(self, template: str, query: Query, **context: Any) -> str:
        tabs = [Link("Runs", "./")]
        if (name := query.get("run")) in self._catalog.folders:
            pages = {"Cases": "cases"}
            with suppress(HarnessError):  # an unfinished run has only its cases
                is_judged = read_manifest(self._catalog.folders[name]).instrument.judge
                pages = {"Report": "run"} | pages | ({"Label": "label"} if is_judged else {})
            tabs += [
                Link(text, address(page, run=name, other=query.get("other")))
                for text, page in pages.items()
            ]
        title = name or self._catalog.store.name
        return "".join(render_page(template, title, _ASSETS, tabs, query=query, **context))


def _named(names: Iterable[str], query: Query, parameter: str) -> list[str]:
    """The names that a parameter has, either as they are or as a form shows them."""
    given = set(query.getall(parameter, ()))
    return [name for name in names if {name, plain(name)} & given]


def _search(run: ViewedRun, words: tuple[str, ...]) -> pl.DataFrame:
    return sessions_with(run.tables, run.results.sessions, words)


def _queue(run: ViewedRun, other: ViewedRun | None) -> LabelQueue:
    return LabelQueue(run.tables, other.tables if other else None)


def _parsed(kind: type[T], value: object) -> T:
    try:
        return TypeAdapter(kind).validate_python(value)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"the address has {first['input']!r}: {first['msg'].lower()}") from None
