import numpy as np
import pytest

from harness.analysis.analyse import analyse
from harness.analysis.compared_arms import ComparedArms
from harness.core.case import Case
from harness.core.config.policy import GateSpec
from harness.core.messages import message
from harness.core.session import EndReason, Score, ScoredSession, Session, Turn
from harness.report.files import write_pages
from harness.report.source import SessionTexts
from harness.store.results import Results
from harness.store.run_folder import RunFolder
from harness.store.suite import Suite
from harness.store.tables import write_tables
from tests.support.browser import chromium
from tests.support.runs import make_results, write_run

GATE = GateSpec(guardrails=[{"metric": "quality", "margin": 0.2}], slices=["language=de"])


@pytest.fixture(scope="module")
def browser():
    with chromium() as shared:
        yield shared


@pytest.fixture(autouse=True)
def narrow_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


@pytest.fixture(scope="session")
def publish(tmp_path_factory):
    """Writes the tables and the pages of synthetic results, and returns their report."""

    def write(results, gate=None, **options):
        folder = write_run(tmp_path_factory.mktemp("store") / "run", results, report=False)
        report = analyse(results, gate=gate, run=folder, **options)
        write_pages(report, folder, SessionTexts(ComparedArms.of(results), [folder]))
        return report

    return write


@pytest.fixture(scope="session")
def regression(publish):
    """`new` loses a point from turn 3 on, and three on every turn of the case c7."""
    rng = np.random.default_rng(0)
    old, new = rng.normal(3.2, 0.2, (2, 40, 6)).clip(0, 4)
    new[:, 3:] -= 1
    new[7] = old[7] - 2.5
    results = make_results(
        {"old": old, "new": new},
        completed={"old": np.arange(40) < 34, "new": np.arange(40) < 28},
        tags=[{"language": "de" if index % 2 else "en"} for index in range(40)],
    )
    noise = make_results({"old": rng.normal(3.2, 0.2, (40, 5, 6)).clip(0, 4)}, kind="noise")
    return publish(results, GATE, noise=noise)


@pytest.fixture(scope="session")
def many_arms(publish):
    scores = np.random.default_rng(0).normal(2, 0.2, (23, 30, 3))
    return publish(make_results({f"model-{i}": scores[i] + i / 20 for i in range(23)}))


@pytest.fixture(scope="session")
def markup():
    return "</script><img src=x> [bold]**b** [a](b) a|b &amp; `c` @team \x1b[31m"


@pytest.fixture(scope="session")
def marked_up(tmp_path_factory, markup):
    """A run in which the names and all that is said are markup, and the second arm calls a tool."""
    folder, opening = tmp_path_factory.mktemp("run"), message("user", markup)
    cases = [Case(id=f"{markup}{i}", messages=[opening], tags={"t": markup}) for i in range(4)]
    call = {"id": "1", "type": "function", "function": {"name": "find", "arguments": markup}}
    tools = [message("assistant", "") | {"tool_calls": [call]}, message("tool", markup)]

    def session(arm, case, steps, value):
        messages = [opening, *steps, message("assistant", markup + "x" * 7000)]
        turns = [Turn(1, len(messages), reasoning=markup)]
        played = Session(arm, case.id, 0, messages, 1, turns, EndReason.MAX_TURNS, 0)
        score = Score(0, "quality", value, reason=markup, distribution=[0, 0.25, 0.75, 0, 0])
        return ScoredSession(played, [score])

    sessions = [
        session(arm, case, steps, value + index / 100 * len(steps))
        for index, case in enumerate(cases)
        for arm, steps, value in (("old", [], 3), (markup, tools, 1))
    ]
    suite = Suite(markup, cases)
    write_tables(folder, suite, sessions)
    arms = dict.fromkeys(("old", markup), np.ones((4, 1)))
    manifest = make_results(arms, parts={"suite": suite.part}).manifest
    gate = GateSpec(guardrails=GATE.guardrails)
    results = Results.read(folder, manifest)
    report = analyse(results, gate=gate, run=folder)
    write_pages(report, folder, SessionTexts(ComparedArms.of(results), [folder]))
    (folder / "report.json").write_text(report.model_dump_json())
    RunFolder(folder).seal(manifest)
    return report
