"""The tables that set arms against each other."""

from collections import defaultdict

from harness.analysis.result import Contrast, LengthAdjusted, Report, SliceDelta
from harness.analysis.scales import RATE, Scale, scales
from harness.analysis.unpaired import unit_of
from harness.core.instrument import Metric
from harness.core.wording import MISSING, count_of, estimate, p_value
from harness.report.blocks import Listing
from harness.report.summary import baseline_name, baselines, means_by_turn, verdict
from harness.report.text import Cell, Toned, sparkline

_DELTA = "Delta [95%]"
_MEANS = "Baseline → candidate"
_OUTCOME = ("Verdict", _DELTA, "Equal length", "n")


def _arm_cell(report: Report, candidate: str) -> str:
    """The candidate's name, or nothing if it is the only one, so that its column is dropped."""
    return candidate if len(report.arms) > 2 else ""


def gate_checks(report: Report) -> Listing:
    """The gate's checks, led by those that did not pass."""
    order = ("fail", "cannot_tell", "pass")
    checks = sorted(report.gate.checks if report.gate else [], key=lambda c: order.index(c.outcome))
    rows = [(verdict(c.outcome), _arm_cell(report, c.candidate), c.name, c.reason) for c in checks]
    return Listing(["Outcome", "Arm", "Check", "Why"], rows, "Gate")


def deltas(report: Report) -> list[Listing]:
    """A table for each pair of arms or, where many arms share one baseline, for each metric."""
    if len(report.arms) > 2 and len(baselines(report)) == 1:
        rankings = [_ranking(report, metric) for metric in report.metrics]
        return [listing for listing in rankings if listing.rows] + _unpaired_deltas(report)
    pairs: dict[str, list[list[Cell]]] = defaultdict(list)
    for each in report.against_baseline():
        scale = scales(report)[each.metric]
        means = scale.change(each.baseline_mean, each.candidate_mean)
        title = f"{each.candidate} against {each.baseline}"
        pairs[title].append([each.metric, *_outcome(each, scale), means])
        if fixed := each.corrected:
            outcome: list[Cell] = [verdict(fixed.verdict), scale.delta(fixed), "", fixed.n]
            pairs[title].append([f"{each.metric}, corrected", *outcome, ""])
    headers = ["Metric", *_OUTCOME, _MEANS]
    paired = [_with_n_once(Listing(headers, rows, title)) for title, rows in pairs.items()]
    return paired + _unpaired_deltas(report)


def _unpaired_deltas(report: Report) -> list[Listing]:
    """Those of an A/B test."""
    tables: dict[str, list[list[Cell]]] = defaultdict(list)
    unit = unit_of(report)
    for each in report.unpaired_contrasts:
        scale = scales(report)[each.metric]
        tables[f"{each.candidate} against {each.baseline}, unpaired, by {unit}"].append(
            [
                each.metric,
                verdict(each.verdict),
                scale.delta(each),
                scale.change(each.baseline_mean, each.candidate_mean),
                f"{each.baseline_users:,} and {each.candidate_users:,}",
            ]
        )
    headers = ["Metric", "Verdict", _DELTA, _MEANS, f"{unit.title()}s"]
    return [Listing(headers, rows, title) for title, rows in tables.items()]


def _at_equal_length(contrast: Contrast) -> LengthAdjusted | None:
    """A line that is drawn on far beyond the data can give any figure, so that is not shown."""
    adjusted = contrast.length_adjusted
    return adjusted if adjusted and not adjusted.extrapolated else None


def _outcome(contrast: Contrast, scale: Scale) -> list[Cell]:
    adjusted = _at_equal_length(contrast)
    at_equal_length = scale.size(adjusted.delta if adjusted else None, signed=True)
    return [verdict(contrast.verdict), scale.delta(contrast), at_equal_length, contrast.n]


def _ranking(report: Report, metric: Metric) -> Listing:
    scale = Scale.of(metric)
    contrasts = {each.candidate: each for each in report.against_baseline(metric.name)}
    ranked = {each.arm: each for each in report.ranking.get(metric.name, ())}
    rows: list[list[Cell]] = []
    for arm in dict.fromkeys([*ranked, *report.arms]):
        rank = MISSING
        if place := ranked.get(arm):
            best, worst = place.rank_range
            rank = f"{place.rank}" if best == worst else f"{place.rank} ({best}-{worst})"
        if each := contrasts.get(arm):
            rows.append([arm, *_outcome(each, scale), scale.value(each.candidate_mean), rank])
        elif arm == report.baseline and contrasts:
            mean = scale.value(next(iter(contrasts.values())).baseline_mean)
            rows.append([arm, Toned("baseline", "muted"), "", "", "", mean, rank])
    headers = ["Arm", *_OUTCOME, "Mean", "Rank (range)"]
    title = f"{metric.name} against {report.baseline}"
    return _with_n_once(Listing(headers, rows, title))


def _with_n_once(listing: Listing) -> Listing:
    """Move the column of counts into the title where they mostly agree, to leave more room."""
    headers, rows, title = listing
    at = headers.index("n")
    column = [row[at] for row in rows]
    if counts := [cell for cell in column if isinstance(cell, int)]:
        most = max(counts)
        fewer = [f"{row[0]} {row[at]:,}" for row in rows if row[at] not in ("", most)]
        if len(fewer) <= 2:
            rows = [[*row[:at], "", *row[at + 1 :]] for row in rows]
            title = f"{title}, n = {most:,}" + (f" ({', '.join(fewer)})" if fewer else "")
    return Listing(headers, rows, title)


def evidence(report: Report) -> Listing:
    """What stands behind each verdict against the baseline."""
    rows: list[list[Cell]] = []
    for each in report.against_baseline():
        scale = scales(report)[each.metric]
        detects = needed = MISSING
        if resolution := each.resolution:
            detects = scale.size(resolution.detectable)
            needed = f"{resolution.cases_needed:,} for {scale.size(resolution.target)}"
        rows.append(
            [
                _arm_cell(report, each.candidate),
                each.metric,
                p_value(each.p_adjusted),
                scale.delta(each.by_unit) if each.by_unit else MISSING,
                scale.delta(each.pooled) if each.pooled else MISSING,
                scale.delta(adjusted) if (adjusted := _at_equal_length(each)) else MISSING,
                scale.size(each.noise_floor),
                scale.size(each.min_effect or None),
                detects,
                needed,
                each.reason,
            ]
        )
    headers = ["Arm", "Metric", "Adjusted p", "Plain, by case", "Plain, by turn"]
    headers += [
        "At equal length",
        "Noise floor",
        "Effect of interest",
        "Can detect",
        "Cases needed",
        "Why",
    ]
    return Listing(headers, rows)


def turn_accounts(report: Report) -> Listing:
    """What became of the baseline's turns, for each contrast that did not compare them all."""
    rows: list[list[Cell]] = []
    for each in report.against_baseline():
        account = each.account
        if account and (
            account.compared < account.reached or account.only_in_candidate or each.worst_case
        ):
            name = each.metric if each.paired_turns is not None else f"{each.metric} (sessions)"
            lost = account.finished, account.gave_up, account.failed, account.unknown
            worst = each.worst_case.delta if each.worst_case else None
            rows.append(
                [
                    _arm_cell(report, each.candidate),
                    name,
                    count_of(account.compared, account.reached),
                    *(count or "" for count in (*lost, account.no_score)),
                    account.unknown_in_baseline or "",
                    account.only_in_candidate or "",
                    scales(report)[each.metric].size(worst, signed=True),
                ]
            )
    headers = ["Arm", "Metric", "Compared", "Had finished", "User gave up", "Failed (lowest score)"]
    headers += ["Unknown", "Did not apply", "Unknown in baseline", "Candidate only"]
    headers += ["Delta at worst"]
    title = f"What became of the turns that {baseline_name(report)} reached"
    return Listing(headers, rows, title)


def other_pairs(report: Report) -> Listing:
    scale = scales(report)
    rows: list[list[Cell]] = [
        [c.candidate, c.baseline, c.metric, scale[c.metric].delta(c), c.n, verdict(c.verdict)]
        for c in report.contrasts
        if not c.against_baseline
    ]
    return Listing(["Arm", "Against", "Metric", _DELTA, "n", "Verdict"], rows)


def by_turn(report: Report, metric: Metric) -> Listing:
    """Each arm's mean at each turn and, for a pair of arms, their delta."""
    scale = Scale.of(metric)
    arms = [{each.turn: each for each in arm.per_turn} for arm in report.arms.values()]
    pair = report.against_baseline(metric.name) if len(arms) == 2 else []
    paired = {each.turn: each for contrast in pair for each in contrast.per_turn}
    rows = []
    for turn in sorted(set().union(*arms)):
        summaries = [arm.get(turn) for arm in arms]
        active = " / ".join(f"{s.n_active if s else 0:,}" for s in summaries)
        row: list[Cell] = [turn, "" if metric.kind == "rate" else active]  # a rate has its own n
        means = [s.metrics.get(metric.name) if s else None for s in summaries]
        row += map(scale.mean, means)
        difference: Cell = MISSING
        pairs: Cell = ""
        if delta := paired.get(turn):
            difference = scale.delta(delta)
            # The arms' own means also count the sessions that have no pair.
            if any(mean and mean.n > delta.n for mean in means):
                pairs = delta.pairs
            if delta.verdict != "cannot_tell":
                difference = Toned(f"{difference} *", verdict(delta.verdict).tone)
        rows.append([*row, pairs, difference])
    # The arms' own means leave failed turns out, so they may be level beside a large delta.
    has_failures = any(arm.accounting.failed for arm in report.arms.values())
    delta_header = "Delta, with failed turns [95%]" if has_failures else _DELTA
    headers = ["Turn", "Sessions", *report.arms, "Pairs", delta_header]
    title = f"{metric.name} by turn"
    if any(delta.verdict != "cannot_tell" for delta in paired.values()):
        title += " (* significant, allowing for the number of turns)"
    return Listing(headers, rows, title)


def curves(report: Report, metric: Metric) -> Listing:
    """`by_turn` with a row for each arm, for when there are too many to stand side by side."""
    scale = Scale.of(metric)
    means = {name: means_by_turn(arm, metric) for name, arm in report.arms.items()}
    values = [mean.mean for series in means.values() for mean in series if mean]
    rows = []
    for name, series in means.items():
        if series:
            turns = report.arms[name].per_turn
            curve = sparkline((m.mean if m else None for m in series), min(values), max(values))
            active = count_of(turns[-1].n_active, turns[0].n_active)
            rows.append([name, scale.mean(series[0]), curve, scale.mean(series[-1]), active])
    headers = ["Arm", "First turn", "Turns", "Last turn", "Sessions left"]
    return Listing(headers, rows, f"{metric.name} by turn")


def slices(report: Report, limit: int, *, brief: bool = False) -> Listing:
    """Declared slices first, and then the others, each from the clearest loss.

    A `brief` table has only declared slices and leads, and fewer columns.
    """
    found = [(c, each) for c in report.against_baseline() for each in c.slices]
    shown = [(c, s) for c, s in found if s.declared or s.verdict != "cannot_tell" or not brief]
    shown = sorted(shown, key=lambda pair: _slice_order(pair[1]))[:limit]
    rows = []
    for contrast, each in shown:
        scale = scales(report)[contrast.metric]
        row: list[Cell] = [each.name, _arm_cell(report, contrast.candidate), contrast.metric]
        row += [_reading(each), scale.delta(each), each.cases]
        means = scale.change(each.baseline_mean, each.candidate_mean)
        rows.append(row if brief else [*row, means, "declared" if each.declared else ""])
    headers = ["Slice", "Arm", "Metric", "Reading", _DELTA, "Cases"]
    if not brief:
        headers += [_MEANS, "In the gate"]
    title = "Slices" if len(shown) == len(found) else f"Slices: {count_of(len(shown), len(found))}"
    return Listing(headers, rows, title)


def _slice_order(each: SliceDelta) -> tuple[bool, int, float]:
    kind = {"worse": 0, "lower": 1, "cannot_tell": 3}.get(each.verdict, 2)
    return not each.declared, kind, each.delta / each.se if each.se else 0


def _reading(each: SliceDelta) -> Toned:
    text, tone = verdict(each.verdict)
    if each.verdict != "cannot_tell":
        return Toned(text if each.declared else f"lead: {text}", tone)
    return Toned("under-powered" if each.underpowered else text, tone if each.declared else "muted")


def session_differences(report: Report) -> Listing:
    """The length of sessions, and the end reasons that are shown to differ."""
    rows: list[list[Cell]] = []
    for pair in report.session_contrasts:
        arm = _arm_cell(report, pair.candidate)
        turns = pair.turns
        length = estimate(turns.delta, turns.ci95, signed=True)
        rows.append([arm, "turns a session", "", "", length, verdict(turns.verdict)])
        endings = {"own failures": pair.own_failures, "users who gave up": pair.gave_up}
        for name, each in (endings | pair.end_reasons).items():
            if each and (each.verdict != "cannot_tell" or (not arm and each.delta)):
                shares = str(each.baseline_share), str(each.candidate_share)
                rows.append([arm, name, *shares, RATE.delta(each), verdict(each.verdict)])
    headers = ["Arm", "What", "Baseline", "Candidate", _DELTA, "Verdict"]
    return Listing(headers, rows, f"Against {baseline_name(report)}")
