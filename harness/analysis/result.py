"""The format of `report.json`: `Report`, at the end, and the types that it is made of.

Those that describe one arm come first, then those that compare two, then those of the whole run.
A delta is always candidate minus baseline.
"""

from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from harness.analysis.flat import flat_figures
from harness.analysis.mishaps import Mishap
from harness.core.errors import ExitCode, InputError
from harness.core.forecast import Forecast
from harness.core.frozen import Frozen, Interval, Versioned
from harness.core.instrument import Metric, Part
from harness.core.manifest import Stop

Outcome = Literal["pass", "fail", "cannot_tell"]
Verdict = Literal["better", "worse", "higher", "lower", "cannot_tell"]
GAINS = ("better", "higher")
LOSSES = ("worse", "lower")


class Share(Frozen):
    """A rate, together with the counts that it comes from."""

    count: int
    n: int
    rate: float | None

    @classmethod
    def of(cls, count: int, n: int) -> "Share":
        return cls(count=count, n=n, rate=count / n if n else None)

    def __str__(self) -> str:
        return f"{self.count:,} of {self.n:,}"


class Mean(Frozen):
    mean: float
    ci95: Interval | None
    """One unit gives no interval."""
    n: int
    """Units: cases, or groups where cases share one."""
    passed: Share | None = None
    """For a rate, the turns that passed."""


class EndToEnd(Frozen):
    """Completion, over the sessions of cases that have a goal."""

    completed: int
    n: int
    rate: float
    wilson95: Interval
    cases: int
    pass_k: dict[int, float]
    """The chance that all of k repeats of a case complete."""


class TurnSummary(Frozen):
    turn: int
    n_active: int
    """The sessions that reached this turn."""
    metrics: dict[str, Mean]
    """A metric with no value at this turn is absent."""


class Spread(Frozen):
    median: float
    p95: float
    n: int
    """The turns that have a value."""


class Efficiency(Frozen):
    turns_per_session: float | None
    median_turns_to_completion: float | None
    median_tool_calls_per_session: float | None
    user_corrections_per_session: float | None
    bad_tool_calls: Share
    reply_chars: float | None
    """The mean length of a reply."""
    latency: Spread | None = None
    """Of a turn, in seconds. Like the next two, it is the arm's alone."""
    cost: Spread | None = None
    tokens: Spread | None = None


class Tokens(Frozen):
    """What one role used."""

    calls: int
    prompt_tokens: int
    cached_tokens: int
    """Of the prompt tokens."""
    completion_tokens: int
    cut_off: Share
    """Calls that ended at the token limit."""
    cost: float | None = None
    """Where the role has a price, or an agent reported it. Reused calls count, as in the above."""
    reused: int = 0
    """The calls that another arm or an earlier run paid for."""
    spent: float | None = None
    """The cost of the other calls."""


class Exclusion(Frozen):
    case_id: str
    repeat: int
    cause: str
    error: str | None = None


class Accounting(Frozen):
    """planned = scored + failed + excluded + skipped, in sessions."""

    planned: int
    scored: int
    failed: int
    """By the arm's own fault."""
    excluded: int
    skipped: int
    excluded_by_cause: dict[str, int]
    exclusions: list[Exclusion]
    """The first 1,000."""


class CommonError(Frozen):
    """Sessions that failed, or missed their goal, in the same words but for the numbers."""

    cause: str
    """An end reason, or `missed_goal`."""
    sessions: int
    text: str
    """The first line of the first of them, whose case follows."""
    case_id: str


class ArmReport(Frozen):
    hash: str
    model: str | None = None
    agent: str | None = None
    tier: int | None = None
    stop: Stop | None = None
    run_id: str
    name_in_run: str
    end_to_end: EndToEnd | None
    """None when no case has a goal."""
    metrics: dict[str, Mean]
    """Over all the turns that this arm reached. Arms are compared in `contrasts`, never here."""
    per_turn: list[TurnSummary]
    session_end_reason: dict[str, int]
    """The commonest first."""
    efficiency: Efficiency
    cut_off: Share
    """Turns in which a reply ended at the token limit."""
    empty_turns: Share
    tokens: dict[str, Tokens]
    """By role: `arm`, `user`, `judge`."""
    accounting: Accounting
    errors: list[CommonError] = []
    """The commonest first."""


class Delta(Frozen):
    delta: float
    ci95: Interval | None
    """One unit gives none. It is not corrected for many tests, but verdicts are."""
    se: float | None
    n: int
    """Units: cases, or groups where cases share one."""


class Tested(Delta):
    p_adjusted: float | None
    """Corrected for its family of arms, turns, slices or end reasons. None when not tested."""
    verdict: Verdict


class UnpairedContrast(Tested):
    """Two arms that had different users. `n` counts those of the smaller."""

    baseline: str
    candidate: str
    metric: str
    baseline_mean: float
    candidate_mean: float
    baseline_users: int
    candidate_users: int
    doubt: str | None = None
    """Why a delta that is significant has no verdict."""


class TurnDelta(Tested):
    turn: int
    pairs: int
    """Pairs of sessions that both reached this turn."""
    noise_floor: float | None = None


class SliceDelta(Tested):
    name: str
    """`tag=value`, or `no tag` for the cases that lack a tag which the gate names."""
    cases: int
    baseline_mean: float
    candidate_mean: float
    declared: bool
    """Whether the gate names it. Any other slice is a lead only."""
    underpowered: bool
    """Whether a loss that matters could hide in it."""


class ConstraintDelta(Tested):
    """Adherence as it would be if only this constraint could break."""

    name: str
    baseline_broke: Share
    candidate_broke: Share
    """Of the compared turns on which any constraint was in force."""


class LengthAdjusted(Delta):
    """The delta at equal reply length."""

    chars_delta: float
    """How much longer the candidate's replies are, on average."""
    extrapolated: bool
    """Whether one arm is the longer in over nine units of ten. Then only the JSON has it."""


class CorrectedDelta(Delta):
    """The delta that people would give. `n` counts the labelled units."""

    verdict: Verdict
    judge_weight: float
    """From 0, where the judge tells nothing of people's deltas, to 1."""


class Discordance(Frozen):
    """Pairs of sessions, by which of the two completed."""

    both: int
    improved: int
    regressed: int
    neither: int
    p_value: float
    test: Literal["exact_binomial", "sign_flip"]


class Resolution(Frozen):
    """What this suite can and cannot resolve, at 80% power."""

    detectable: float
    """The smallest true effect that gets a verdict."""
    target: float
    """The smallest effect of interest, else the guardrail's margin, else 5% of the scale."""
    cases_needed: int
    """To tell an effect of that size from none."""


class MovedCase(Frozen):
    case_id: str
    repeat: int
    """The repeat that moved most."""
    delta: float
    baseline_mean: float
    candidate_mean: float


class TurnAccount(Frozen):
    """What became of the turns that the baseline reached. For completion, of its sessions."""

    reached: int
    """The sum of the next six."""
    compared: int
    failed: int
    """The candidate had failed by its own fault, so these are compared at the scale's minimum."""
    finished: int
    gave_up: int
    unknown: int
    no_score: int
    """The candidate reached them, and no rule or check applied."""
    unknown_in_baseline: int
    """The other way round: the candidate has a value, and the baseline's is unknown."""
    only_in_candidate: int = 0
    """The candidate has a value, and the baseline had ended or was not scored."""

    @property
    def never_compared(self) -> Share:
        return Share.of(self.reached - self.compared - self.failed, self.reached)

    @property
    def never_compared_in_candidate(self) -> Share:
        alone = self.only_in_candidate + self.unknown_in_baseline
        return Share.of(alone, alone + self.compared + self.failed)


class Contrast(Tested):
    """Two arms on one metric, over the turns that both reached.

    `delta` and the two means are corrected for the pairs that ended early.
    """

    baseline: str
    candidate: str
    metric: str
    reason: str
    """Why this verdict, as a clause in lower case."""
    p_value: float | None
    baseline_mean: float
    candidate_mean: float
    cases: int
    pairs: int
    """Pairs of sessions."""
    paired_turns: int | None
    pooled: Delta | None
    """The plain mean over all paired turns. It decides nothing."""
    by_unit: Delta | None = None
    """The plain mean of the units' means. It decides nothing."""
    worst_case: Delta | None = None
    """With an arm's excess of unknown turns as it tells most against the delta's direction."""
    failed_turns: dict[str, int]
    """By arm, the turns that took the scale's minimum because the arm had failed."""
    noise_floor: float | None
    min_effect: float
    resolution: Resolution | None
    length_adjusted: LengthAdjusted | None = None
    corrected: CorrectedDelta | None = None
    """Where people labelled a random sample of cases in both arms."""
    discordance: Discordance | None = None
    """For completion."""
    stability95: Interval | None = None
    """For engagement, the case bootstrap's interval."""

    against_baseline: bool
    """False between two candidates, where the fields below are left empty."""
    account: TurnAccount | None = None
    per_turn: list[TurnDelta] = []
    regression_starts: int | None = None
    """Where a loss starts, if one is shown, overall or at a turn, and can be placed."""
    slices: list[SliceDelta] = []
    constraints: list[ConstraintDelta] = []
    """For adherence, each constraint that the two arms broke five times or more."""
    moved: list[MovedCase] = []
    """The cases that moved most, in either direction, largest first."""

    @property
    def turns_lost(self) -> list[TurnDelta]:
        """The turns that are each shown to be worse, or lower."""
        return [each for each in self.per_turn if each.verdict in LOSSES]

    @property
    def constraints_lost(self) -> list[ConstraintDelta]:
        """The constraints that the candidate is shown to break more often."""
        return [each for each in self.constraints if each.verdict == "worse"]

    @property
    def start_is_shown(self) -> bool:
        """Whether `regression_starts` is one of those turns, and not only an estimate."""
        return any(each.turn == self.regression_starts for each in self.turns_lost)


class ShareContrast(Tested):
    baseline_share: Share
    candidate_share: Share


class SessionContrast(Frozen):
    """How long a candidate's sessions last and why they end, against the baseline's."""

    baseline: str
    candidate: str
    turns: Tested
    own_failures: ShareContrast
    """`worse` when the candidate is shown to fail by its own fault more often."""
    gave_up: ShareContrast | None = None
    """`worse` when its users are shown to give up more often. A stall counts as giving up."""
    end_reasons: dict[str, ShareContrast]


class Ranked(Frozen):
    arm: str
    rank: int
    score: float
    """Fitted to the paired deltas by least squares, with a mean of zero."""
    beats: list[str]
    """The arms that it is shown to be above, after correction."""
    rank_range: tuple[int, int]
    """The best and the worst rank that those verdicts leave open."""


class Kappas(Frozen):
    """Cohen's kappas, with intervals clustered by case. None where all ratings are the same."""

    kappa: float | None
    ci95: Interval | None
    weighted_kappa: float | None
    """With quadratic weights."""
    weighted_ci95: Interval | None
    n: int
    """Turns."""


class Calibration(Kappas):
    """A judge's agreement with people on one criterion, as the store keeps it."""

    metric: str
    sessions: int
    run_id: str


class EarlyStop(Frozen):
    """What early stopping saved. Each arm's `stop` has the look at which it ended."""

    metric: str
    looks: int
    sessions_planned: int
    sessions_saved: int
    turns_saved: int
    tokens_saved: int
    """Like the turns, an estimate: skipped sessions cost what their arm's others did."""


class RunInfo(Frozen):
    id: str
    kind: str
    created_at: datetime
    commit: str | None
    seed: int
    repeats: int
    replayed: bool
    imported: bool = False
    """Whether its sessions were made elsewhere, so that no depth cut them short."""


class SuiteReport(Frozen):
    name: str
    scenario_set_hash: str
    cases: int
    units: int
    """Fewer than the cases where cases share a group."""


class InstrumentReport(Frozen):
    hash: str
    depth: int
    parts: dict[str, Part]
    """By their names in `Instrument`: `suite`, `user`, `judge`, `rubric` and so on."""
    human_calibration_kappa: float | None = None
    """Cohen's, unweighted. Of several criteria, that of the one which agrees least."""
    calibration_n: int | None = None
    agreement: dict[str, Calibration] = {}
    """By criterion."""

    @property
    def card(self) -> dict[str, Any] | None:
        """The summary of the classifier's card."""
        classifier = self.parts.get("classifier")
        card = classifier.details.get("card") if classifier else None
        return card if isinstance(card, dict) else None

    @property
    def is_uninformative(self) -> bool:
        """Whether the classifier's card shows it to be uninformative."""
        return self.card is not None and self.card.get("informative") is False


class NoiseFloor(Frozen):
    """Two identical runs of this size differ by less than the floor 95% of the time."""

    run_id: str
    created_at: datetime
    arm: str
    reruns: int
    repeats: int
    """The repeats of the comparison that these floors are for."""
    metrics: dict[str, float]
    per_turn: dict[str, dict[int, float]]


class GateCheck(Frozen):
    name: str
    """Such as `quality within 0.2 on language=de`. With the candidate, it is unique in its gate."""
    kind: Literal["primary", "guardrail", "slice"] | Mishap
    baseline: str | None
    """None for a check of one arm alone, such as an `at_least` or `at_most`."""
    candidate: str
    metric: str | None = None
    outcome: Outcome
    reason: str
    cases_needed: int | None = None
    """Where it cannot tell and more cases would help, about how many it takes."""


class Gate(Frozen):
    outcome: Outcome | Literal["invalid"]
    reasons: list[str]
    """Sentences: those that decided the outcome."""
    checks: list[GateCheck]
    """Empty when the gate is invalid."""
    policy_hash: str
    exit_code: ExitCode


class LeftOut(Frozen):
    """What was cut from two runs to compare them on the cases and turns that both have."""

    only_in_baseline: list[str]
    only_in_candidate: list[str]
    changed: list[str]
    """Cases with one id and different content."""
    turns_after: int | None
    """The smaller depth, where the depths differ."""


class PlayedAgain(Frozen):
    """The cases that a pinned arm played after it was pinned, since the suite had been edited."""

    run: Path
    added: list[str]
    changed: list[str]


class Report(Versioned):
    headline: str
    """The verdict, in a sentence."""
    valid: bool
    invalid_reasons: list[str]
    exit_code: ExitCode
    """4 without a valid measurement, else the gate's, else 0."""
    gate: Gate | None
    notes: list[str]
    """Sentences that a reader needs in order not to be misled."""

    run: Path | None
    """The run's folder; in a comparison, the candidate's."""
    baseline_run: Path | None = None
    """In a comparison, the baseline's folder."""
    runs: list[RunInfo]
    """This run, after the baseline's where that is another."""
    suite: SuiteReport
    instrument: InstrumentReport
    metrics: list[Metric]
    """Led by `completion` where cases have goals. That one has no value for each turn."""
    noise_floor: NoiseFloor | None
    left_out: LeftOut | None = None
    played_again: PlayedAgain | None = None
    early_stop: EarlyStop | None = None

    baseline: str
    arms: dict[str, ArmReport]
    contrasts: list[Contrast]
    """Pair by pair, those against the baseline first, each in the order of `metrics`."""
    unpaired_contrasts: list[UnpairedContrast] = []
    """For imported arms that share no cases, and so have no other contrast."""
    session_contrasts: list[SessionContrast]
    ranking: dict[str, list[Ranked]]
    """By metric, from three arms up."""
    tokens: dict[str, Tokens]
    """By role, over this run's arms."""
    cost: float | None
    """Of the roles that have a price."""
    forecast: Forecast | None = None
    """Where the config names a map."""

    def figures(self) -> dict[str, float]:
        """Means and deltas as `ARM/METRIC/FIGURE`, under keys that W&B and MLflow both accept."""
        return flat_figures(self)

    def __repr__(self) -> str:
        return f"Report({self.headline!r}, exit_code={self.exit_code:d}, run={self.run})"

    def __str__(self) -> str:
        from harness.report.notebook import render_printed

        return render_printed(self)

    def __fspath__(self) -> str:
        """Its run's folder, so that a function that takes a run also takes its report."""
        if self.run is None or self.baseline_run:
            raise InputError("this is not the report of one run: name a run by its folder")
        return str(self.run)

    def _repr_html_(self) -> str:
        from harness.report.notebook import render_notebook

        return render_notebook(self)

    def against_baseline(self, metric: str | None = None) -> list[Contrast]:
        return [c for c in self.contrasts if c.against_baseline and metric in (None, c.metric)]

    def contrast(self, metric: str, candidate: str | None = None) -> Contrast:
        """A candidate against its baseline: the first candidate, unless one is named."""
        for each in self.contrasts:
            if each.metric == metric and candidate in (None, each.candidate):
                return each
        known = ", ".join(dict.fromkeys(f"{c.metric} for {c.candidate}" for c in self.contrasts))
        asked = f"{metric} for {candidate}" if candidate else metric
        raise KeyError(f"no contrast on {asked}; the report has: {known or 'none'}")
