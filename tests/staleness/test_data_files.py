"""The files that users' code reads are part of what it is."""

import signal
import sqlite3
from contextlib import closing

import polars as pl
import pytest

import harness
from harness.store.sealed import is_sealed, read_manifest
from tests.support.projects import simple_cases
from tests.support.server import failure, is_probe

HEAD = """
import functools, sqlite3
from pathlib import Path
import polars as pl
import harness
HERE = Path(__file__).parent
"""
CHECKS = [{"name": "brief", "python": "own:brief"}]


@pytest.fixture
def coded(project):
    def write(code, **settings):
        project.write("own.py", HEAD + code)
        defaults = {"depth": 0, "user": None, "judge": None, "checks": CHECKS}
        arms = {"a": project.server.role("arm-a")}
        return project.configure(simple_cases(2), **{"arms": arms} | defaults | settings)

    return write


def as_text(folder, limit):
    (folder / "data").mkdir(exist_ok=True)
    (folder / "data" / "limit").write_text(str(limit))


def as_parquet(folder, limit):
    pl.DataFrame({"limit": [limit]}).write_parquet(folder / "limit.parquet")


def as_database(folder, limit):
    with closing(sqlite3.connect(folder / "limits")) as database:
        database.execute(f"pragma user_version = {limit}")


def as_file_names(folder, limit):
    (folder / "data").mkdir(exist_ok=True)
    (folder / "data" / str(limit)).touch()


def as_override(folder, limit):
    if limit > 10:
        (folder / "lenient.txt").touch()


@pytest.mark.parametrize(
    ("store", "code"),
    [
        (as_text, "N = int((HERE / 'data/limit').read_text())\ndef brief(v): return N > 10"),
        (as_text, "def brief(v): return int(open(HERE / 'data' / 'limit').read()) > 10"),
        (as_text, "async def brief(v): return int((HERE / 'data/limit').read_text()) > 10"),
        (
            as_text,
            "@functools.cache\ndef n(): return int((HERE / 'data/limit').read_text())\n"
            "def brief(v): return n() > 10",
        ),
        (
            as_parquet,
            "def brief(v): return pl.scan_parquet(HERE / 'limit.parquet').collect().item() > 10",
        ),
        (
            as_database,
            "def brief(v):\n    database = sqlite3.connect(HERE / 'limits')\n"
            "    return database.execute('pragma user_version').fetchone()[0] > 10",
        ),
        (as_file_names, "def brief(v): return len(list((HERE / 'data').glob('*'))) > 1"),
        (as_override, "def brief(v): return (HERE / 'lenient.txt').exists()"),
    ],
)
def test_an_edited_file_makes_another_instrument_however_it_is_read(coded, store, code):
    project = coded(code)
    store(project.folder, 10)
    first, second = project.run("first"), project.run("second")
    assert first.instrument.hash == second.instrument.hash

    store(project.folder, 100)
    edited = project.run("edited")
    assert (first.arms["a"].metrics["brief"].mean, edited.arms["a"].metrics["brief"].mean) == (0, 1)
    assert edited.instrument.hash != first.instrument.hash
    with pytest.raises(harness.MeasurementError, match=r"checks: \S+ changed"):
        harness.compare(first.run, edited.run)


def test_a_pin_follows_the_file_by_a_rescore_and_is_found_again_when_the_edit_is_undone(coded):
    gate = {"guardrails": [{"metric": "brief", "margin": 0.9}]}
    project = coded("def brief(v): return int((HERE / 'data/limit').read_text()) > 10", gate=gate)
    as_text(project.folder, 10)
    pinned = harness.pin(project.run("pinned").run).run
    as_text(project.folder, 100)
    assert "has another checks" in harness.dry_run(project.path).baseline
    refused = project.run("refused")
    assert refused.exit_code == 4 and f"harness rescore {pinned}" in refused.notes[0]

    carried = harness.rescore(pinned, project.path, pinned.with_name("carried"), baseline=True)
    assert carried.instrument.hash == refused.instrument.hash
    assert project.run("tonight").contrast("brief").delta == 0
    as_text(project.folder, 10)
    assert project.run("undone").runs[0].id == read_manifest(pinned).id


SHOP = """
PROMPT = (HERE / "prompt.txt").read_text()

@harness.tool
def look_up(name: str):
    return (HERE / "pages" / name).read_text()

def reply(messages):
    if messages[-1]["role"] == "tool":
        return (HERE / "style.txt").read_text()
    return {"tool_calls": [{"function": {"name": "look_up", "arguments": {"name": PROMPT}}}]}
"""


def test_arms_may_read_other_files_and_their_prompts_are_not_the_tools(coded):
    project = coded(SHOP, checks=None, tools="own", arms={"a": {"agent": "own:reply"}})
    for name in ("pages/one", "pages/two"):
        project.write(name, "Open.")
    reports = []
    for page in ("one", "two"):
        project.write("prompt.txt", page), project.write("style.txt", page)
        reports.append(project.run(page))

    one, two = reports
    assert one.instrument.hash == two.instrument.hash
    assert one.arms["a"].hash != two.arms["a"].hash
    assert "pages/two" in two.instrument.parts["tools"].files
    project.write("pages/two", "Shut.")
    assert project.run("edited").instrument.hash != two.instrument.hash


def test_logs_and_caches_change_nothing_until_a_person_edits_them(coded):
    project = coded("""
def brief(view):
    with open(HERE / "calls.jsonl", "a") as log:
        print(1, file=log)
    cache = HERE / "cache" / "seen"
    cache.parent.mkdir(exist_ok=True)
    seen = cache.read_text() if list(cache.parent.iterdir()) else ""
    if view.reply not in seen:
        with cache.open("a") as file:
            file.write(view.reply)
    list((HERE / "runs").iterdir())
    return True
""")
    runs = [project.run(str(n), seed=seed) for n, seed in enumerate([0, 0, 1, 1])]
    assert len({run.instrument.hash for run in runs}) == 1
    assert harness.compare(runs[1].run, runs[3].run).valid

    cache = project.folder / "cache" / "seen"
    cache.write_text(f"{cache.read_text()} and more")
    assert project.run("edited", seed=1).instrument.hash != runs[0].instrument.hash


def test_runs_of_two_stores_are_told_apart_by_their_files(coded):
    project = coded("def brief(v): return int((HERE / 'data/limit').read_text()) > 10")
    runs = []
    for store, limit in {"a": 10, "b": 10, "c": 100}.items():
        as_text(project.folder, limit)
        runs.append(harness.run(project.configure(store=store).path).run)

    assert harness.compare(runs[0], runs[1]).valid
    with pytest.raises(harness.MeasurementError, match="data/limit changed"):
        harness.compare(runs[0], runs[2])


def test_a_killed_run_resumes_with_its_database_and_not_with_another_prompt(coded, server):
    code = """
def reply(messages):
    with sqlite3.connect(HERE / "notes.db") as database:
        database.execute("create table if not exists notes (text)")
        database.execute("insert into notes values ('said')")
    return (HERE / "prompt").read_text()
"""
    project = coded(
        code, checks=None, judge=server.role("judge"), arms={"a": {"agent": "own:reply"}}
    )
    project.write("prompt", "Old")
    server.respond = lambda body: None if is_probe(body) else process.kill() or failure(500)
    process = project.start()
    process.communicate()
    assert process.returncode == -signal.SIGKILL
    server.respond = lambda body: None

    project.write("prompt", "New")
    with pytest.raises(harness.InputError, match=r"different prompt \(arms.a\)"):
        project.run()
    project.write("prompt", "Old")
    assert project.run().valid and is_sealed(project.out)


def test_a_file_that_is_edited_during_a_run_is_not_the_pinned_runs(coded, server):
    project = coded("def brief(v): return int((HERE / 'data/limit').read_text()) > 10")
    as_text(project.folder, 10)
    first = project.configure(simple_cases(8), concurrency=1).run("first")
    server.respond = lambda body: as_text(project.folder, 100) if "Case 6" in str(body) else None

    assert project.run("second").instrument.hash != first.instrument.hash
