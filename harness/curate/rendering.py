"""The curation report and the simulator's fidelity, in the terminal and as a page."""

from pathlib import Path
from typing import TYPE_CHECKING

from harness.core.wording import MISSING, estimate, number, percent, plural, share
from harness.curate.result import Choice, Curation, Fidelity, TraitShare, TurnRating
from harness.report.text import Cell, Listing, Toned, line, table

if TYPE_CHECKING:
    from rich.console import RenderableType

_STEPS = {
    "unreadable": "Could not be read",
    "single_turn": "Fewer than two user turns",
    "duplicate": "Duplicate",
    "near_duplicate": "Near-duplicate",
    "templated": "Made from a template",
    "not_drawn": "Not in the sample that was rated",
    "unrated": "The judge gave no rating",
    "too_long": "Too long for a context window",
    "below_top_k": "Ranked below --top-k",
}
_TRAITS = {"language": "Language", "use_case": "Use case", "length": "Length"}
_RATINGS = {
    "criticality": "Importance",
    "discrimination": "Separates assistants",
    "context": "Needs earlier turns",
    "evidence": "Has a clear answer",
    "information": "Reveals ability",
    "observability": "Easy to check",
}
_IN_TERMINAL = 5
_ON_PAGE = 200


def curation_summary(curation: Curation) -> "RenderableType":
    from rich.console import Group

    top = [[each.case_id, _reason(each)] for each in curation.choices[:_IN_TERMINAL]]
    return Group(
        line(Toned(_headline(curation), "strong")),
        "",
        table(*_funnel(curation)),
        "",
        table(["Top case", "Why"], top),
        "",
        *_warnings([*curation.notes, *curation.problems]),
        line(f"Suite:  {curation.suite}\nReport: {curation.report}"),
    )


def write_curation_page(path: Path, curation: Curation) -> None:
    from harness.report.page import write_page

    write_page(
        path,
        "curate/curation.html",
        title="Curation",
        curation=curation,
        headline=_headline(curation),
        funnel=_funnel(curation),
        spreads=[_spread(_TRAITS[trait], shares) for trait, shares in curation.spread.items()],
        choices=[(each, _reason(each), _ratings(each)) for each in curation.choices[:_ON_PAGE]],
    )


def fidelity_summary(fidelity: Fidelity) -> "RenderableType":
    from rich.console import Group

    stops, length, apart = fidelity.stop_rate, fidelity.length, fidelity.separability
    delta = estimate(stops.delta, stops.delta_ci95, signed=True)
    rows: list[list[Cell]] = [
        ["Left after the reply", share(stops.real, stops.n), share(stops.simulated, stops.n), delta]
    ]
    if length:
        medians = number(length.real_median, 0), number(length.simulated_median, 0)
        ratio = f"{estimate(length.ratio, length.ratio_ci95)} times"
        rows.append([f"Median characters, of {length.n:,}", *medians, ratio])
    told = []
    if apart:
        told = [
            f"A classifier tells them apart with an AUC of {estimate(apart.auc, apart.auc_ci95)} "
            f"on {plural(apart.n, 'pair')}; 0.5 is chance.",
            f"Words of real users: {', '.join(apart.real_words) or MISSING}",
            f"Words of the simulator: {', '.join(apart.simulated_words) or MISSING}",
        ]
    failed = [f"No usable next turn for {n:,}: {cause}." for cause, n in fidelity.failed.items()]
    title = f"{fidelity.simulator} against real users, after {fidelity.n:,} logged replies"
    return Group(
        table(["", "Real", "Simulated", "Difference [95%]"], rows, title),
        "",
        *map(line, told),
        *_warnings([*failed, *fidelity.notes, *fidelity.problems]),
    )


def _warnings(sentences: list[str]) -> list["RenderableType"]:
    more = [f"... and {len(sentences) - 10:,} more: see --json"] if len(sentences) > 10 else []
    return [line(Toned(each, "unsure")) for each in [*sentences[:10], *more]]


def _headline(curation: Curation) -> str:
    return f"{plural(curation.cases, 'case')} from {plural(curation.read, 'conversation')}."


def _funnel(curation: Curation) -> Listing:
    left = curation.read
    rows: list[list[Cell]] = [["Read", "", left]]
    for step, count in curation.removed.items():
        left -= count
        if count:
            rows.append([_STEPS[step], count, left])
    return Listing(["Step", "Removed", "Left"], rows)


def _spread(title: str, shares: list[TraitShare]) -> Listing:
    counts = [(each.logged, each.pool, each.suite) for each in shares]
    totals = [sum(column) for column in zip(*counts, strict=True)]
    rows: list[list[Cell]] = [
        [each.value, *(percent(n / total) for n, total in zip(row, totals, strict=True))]
        for each, row in zip(shares, counts, strict=True)
    ]
    stages = zip(("logged", "rated", "in the suite"), totals, strict=True)
    return Listing([title, *(f"Of {total:,} {stage}" for stage, total in stages)], rows)


def _reason(choice: Choice) -> str:
    where = f"Cut after user message {choice.cutoff_turn + 1} of {choice.turns}"
    if choice.cutoff_turn >= len(choice.ratings):
        return f"{where}, which was not rated."
    rating = choice.ratings[choice.cutoff_turn]
    stakes = " A poor one would lose the user." if rating.make_or_break else ""
    return f"{where}. The next reply's importance is {number(rating.criticality, 1)} of 5.{stakes}"


def _ratings(choice: Choice) -> Listing:
    def row(rating: TurnRating, density: float) -> list[Cell]:
        chosen = rating.turn == choice.cutoff_turn
        return [
            Toned(f"{rating.turn} (cutoff)", "strong") if chosen else rating.turn,
            *(number(getattr(rating, name), 1) for name in _RATINGS),
            "yes" if rating.make_or_break else "",
            number(density),
        ]

    headers = ["Turn", *_RATINGS.values(), "Could lose the user", "Combined"]
    return Listing(headers, list(map(row, choice.ratings, choice.densities)))
