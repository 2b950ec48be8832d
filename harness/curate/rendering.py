"""The curation report and the simulator's fidelity, in the terminal and as a page."""

from harness.core.wording import MISSING, count_of, estimate, number, percent, plural, share
from harness.curate.result import Choice, Curation, Fidelity, TraitShare, TurnRating
from harness.report.blocks import (
    Block,
    Facts,
    Folded,
    Headline,
    Listing,
    Notes,
    Section,
    SideBySide,
)
from harness.report.text import Cell, Toned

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
_CASES_IN_TERMINAL, _CASES_ON_PAGE = 5, 200
_NOTES_IN_TERMINAL, _PROBLEMS_ON_PAGE = 10, 1000
_HOW_CASES_END = (
    "The judge rates the reply to each user message from 1 to 5. A case ends at the message whose "
    "combined rating is highest. Turns count from 0."
)


def render_curation(curation: Curation) -> list[Block]:
    top = [[each.case_id, _reason(each)] for each in curation.choices[:_CASES_IN_TERMINAL]]
    return [
        _headline(curation),
        _funnel(curation),
        Listing(["Top case", "Why"], top),
        _first_notes([*curation.notes, *curation.problems]),
        f"Suite:  {curation.suite}\nReport: {curation.report}",
    ]


def curation_page(curation: Curation) -> list[Block]:
    problems = [Notes(curation.problems[:_PROBLEMS_ON_PAGE])]
    spreads = [_spread(_TRAITS[trait], shares) for trait, shares in curation.spread.items()]
    cases: list[Block] = [_case(*each) for each in enumerate(curation.choices[:_CASES_ON_PAGE], 1)]
    if len(cases) < curation.cases:
        cases.append(f"The first {count_of(len(cases), curation.cases)}. The JSON report has all.")
    hashes = Listing(["Top K", "Suite hash"], list(curation.hashes.items()))
    contexts = Listing(["Role", "Context window"], list(curation.contexts.items()))
    facts = {
        "Judge (all ratings and briefs are model-labelled)": curation.judge,
        "Seed": curation.seed,
    }
    settings = Facts(facts | curation.settings.model_dump(exclude_none=True))
    return [
        _headline(curation),
        Notes(curation.notes),
        Section(
            "Steps",
            [_funnel(curation), Folded(plural(len(curation.problems), "problem"), problems)],
        ),
        Section("Spread", [SideBySide(spreads)]),
        Section("Top cases", cases, _HOW_CASES_END),
        Section("Method", [SideBySide([hashes, contexts]), settings]),
    ]


def render_fidelity(fidelity: Fidelity) -> list[Block]:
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
    return [
        Listing(["", "Real", "Simulated", "Difference [95%]"], rows, title),
        "\n".join(told),
        _first_notes([*failed, *fidelity.notes, *fidelity.problems]),
    ]


def _first_notes(sentences: list[str]) -> Notes:
    shown, rest = sentences[:_NOTES_IN_TERMINAL], sentences[_NOTES_IN_TERMINAL:]
    return Notes([*shown, f"... and {len(rest):,} more: see --json"] if rest else shown)


def _headline(curation: Curation) -> Headline:
    counts = f"{plural(curation.cases, 'case')} from {plural(curation.read, 'conversation')}."
    return Headline(counts, detail=f"Suite hash {curation.suite_hash}.")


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


def _case(place: int, choice: Choice) -> Folded:
    facts = {"The arms answer": choice.last_message}
    if brief := choice.brief:
        facts |= {"Goal": brief.goal, "Persona": brief.persona, "Style": brief.style}
    return Folded(f"{place}. {choice.case_id}: {_reason(choice)}", [Facts(facts), _ratings(choice)])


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
