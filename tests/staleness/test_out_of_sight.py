"""What users' code reads through native code, the environment or a service."""

import random

import polars as pl
import pytest

import harness
from tests.support.projects import simple_cases
from tests.support.server import failure

HEAD = """
import json, os
from pathlib import Path
import polars as pl
HERE = Path(__file__).parent
"""


@pytest.fixture
def checked(project):
    """A project whose check passes if an expression is over 10."""

    def write(limit, **settings):
        project.write("rule.py", f"{HEAD}\ndef ok(view): return int({limit}) > 10")
        arms = {"a": project.server.role("arm", revision="1")}
        checks = [{"name": "ok", "python": "rule:ok"}]
        defaults = {"depth": 0, "user": None, "judge": None, "arms": arms, "checks": checks}
        return project.configure(simple_cases(2), **defaults | settings)

    return write


def store(path, limit):
    path.parent.mkdir(exist_ok=True)
    pl.DataFrame({"n": [limit]}).write_parquet(path)


def assert_shows(project, edit, name):
    first = project.run("first")
    assert project.run("second").instrument.hash == first.instrument.hash
    edit()
    with pytest.raises(harness.MeasurementError, match=f"checks: .*{name} changed"):
        harness.compare(first.run, project.run("edited").run)


@pytest.mark.parametrize(
    "path",
    [
        "os.environ['SHOP_LIMITS']",
        "json.loads((HERE / 'settings.json').read_text())['limits']",
        "HERE / 'deep' / '.'.join(['stimil'[::-1], 'parquet'])",
    ],
)
def test_a_wholly_computed_name_counts(checked, tmp_path_factory, monkeypatch, path):
    project = checked(f"pl.scan_parquet({path}).collect().item()")
    file = (project.folder / "deep" if "deep" in path else tmp_path_factory.mktemp("data")) / (
        "limits.parquet"
    )
    monkeypatch.setenv("SHOP_LIMITS", str(file))
    project.write("settings.json", f'{{"limits": "{file}"}}')
    store(file, 10)
    assert_shows(project, lambda: store(file, 100), "limits.parquet")


@pytest.mark.parametrize(
    "reading",
    [
        "pl.scan_parquet(HERE / 'parts').collect()",
        "pl.read_parquet(f'{HERE}/parts/*.parquet')",
        "pl.sql(f\"select * from read_parquet('{HERE}/parts/*.parquet')\").collect()",
    ],
)
def test_a_new_part_of_a_data_set_counts(checked, reading):
    project = checked(f"{reading}.sum().item()")
    store(project.folder / "parts/0.parquet", 10)
    assert_shows(project, lambda: store(project.folder / "parts/1.parquet", 1), r"parts/\*\S*")


@pytest.mark.parametrize(
    ("library", "reading"),
    [
        ("polars", "read_parquet({})"),
        ("polars", "scan_parquet([{}]).collect()"),
        ("pyarrow.parquet", "read_table({})"),
        ("pyarrow.dataset", "dataset({}).to_table()"),
    ],
)
def test_just_the_tables_that_a_library_is_given_count(checked, tmp_path_factory, library, reading):
    file = tmp_path_factory.mktemp("data") / "limits.parquet"
    case = {"id": "c", "opening": "Hello", "metadata": {"limits": str(file)}}
    project = checked(0).configure([case])
    reading = reading.format("view.case.metadata['limits']")
    project.write("rule.py", f"import {library}\ndef ok(view): return len({library}.{reading}) > 0")
    store(file, 10), store(project.folder / "exports/latest.parquet", 1)
    project.write("labels/sheet.csv", "label")

    (name,) = project.run().instrument.parts["checks"].files
    assert (project.folder / name).resolve() == file


def test_a_variable_counts_unless_it_is_an_address_or_says_where_a_log_goes(checked, monkeypatch):
    unused = "os.environ['SHOP_URL'] and open(os.environ['SHOP_LOG'], 'a').close()"
    project = checked(f"{unused} or os.getenv('SHOP_LIMIT', 10)")
    runs = []
    for n in "12":
        monkeypatch.setenv("SHOP_URL", f"http://localhost:800{n}")
        monkeypatch.setenv("SHOP_LOG", str(project.folder / f"log-{n}"))
        runs.append(project.run(n).run)
    assert harness.compare(*runs).valid
    assert_shows(project, lambda: monkeypatch.setenv("SHOP_LIMIT", "100"), "SHOP_LIMIT")


def test_data_does_not_count_for_code_that_cannot_read_it_unseen(checked):
    project = checked("json.loads('10')")
    store(project.folder / "logs.parquet", 10)
    assert not project.run().instrument.parts["checks"].files


def test_checks_are_never_taken_to_give_what_they_gave(checked, monkeypatch):
    project = checked("os.environ['shop' + str(len('x'))]")
    monkeypatch.setenv("shop1", "10")
    first = project.run().run
    monkeypatch.setenv("shop1", "100")

    with pytest.raises(harness.InputError, match=r"may have changed.*harness report"):
        project.run()
    rescored = harness.rescore(first, project.path, first.with_name("again"))
    assert rescored.arms["a"].metrics["ok"].mean == 1


@pytest.mark.parametrize("environment", [None, "bot:World"])
def test_a_resume_is_refused_if_the_service_behind_an_agent_has_changed(
    project, server, environment
):
    code = f"""
        import json, urllib.request

        class World:
            pass

        def reply(messages):
            body = json.dumps({{"model": "service", "messages": messages}}).encode()
            with urllib.request.urlopen("{server.url}/chat/completions", body) as response:
                answer = json.load(response)
            return answer["choices"][0]["message"]["content"]
    """
    project.write("bot.py", code)
    arms = {"a": {"agent": "bot:reply"}}
    project.configure(simple_cases(6), arms=arms, depth=0, user=None, environment=environment)
    server.respond = lambda body: failure(400) if "Case 1" in str(body) and is_judge(body) else None
    assert not project.run().valid

    server.respond = lambda body: None if is_judge(body) else "Go away."
    with pytest.raises(harness.InputError, match=r"bot:reply \(arms.a\) answered differently"):
        project.run()
    server.respond = lambda body: None
    assert project.run().valid


def test_an_agent_is_asked_again_in_the_environment_that_the_history_left(project, server):
    code = """
        import urllib.request  # so it may call a service
        import harness

        class Till:
            paid = 0

            @harness.tool
            def pay(self, amount: int) -> str:
                self.paid += amount
                return "paid"

        def reply(messages):
            return f"You have paid {harness.current_environment().paid}."
    """
    project.write("bot.py", code)
    call = {"id": "a", "type": "function", "function": {"name": "pay", "arguments": '{"amount":5}'}}
    history = [
        {"role": "user", "content": "Pay it."},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": "paid", "tool_call_id": "a"},
        {"role": "assistant", "content": "Done."},
    ]
    cases = [{"id": f"c{n}", "messages": history, "opening": f"Case {n}"} for n in range(6)]
    arms = {"a": {"agent": "bot:reply"}}
    project.configure(cases, arms=arms, depth=0, user=None, environment="bot:Till")
    server.respond = lambda body: failure(400) if "Case 1" in str(body) else None
    assert not project.run().valid

    server.respond = lambda body: None
    assert project.run().valid


@pytest.mark.parametrize("share_good", [0.9, 0.05])
def test_a_resume_is_refused_if_an_arm_whose_replies_vary_now_scores_otherwise(
    project, server, share_good
):
    draw = random.Random(0)

    def reply(share_good):
        words = draw.choices([f"word{number}" for number in range(1000)], k=40)
        return " ".join([*words, "good" if draw.random() < share_good else "bad"])

    project.write("rule.py", "def good(view): return view.reply.endswith('good')")
    arms, checks = {"a": server.role("a", retries=0)}, [{"name": "good", "python": "rule:good"}]
    project.configure(simple_cases(30), arms=arms, checks=checks, depth=0, user=None, judge=None)
    server.respond = lambda body: failure(503) if "Case 29" in str(body) else reply(0.9)
    assert not project.run().valid

    server.respond = lambda body: reply(share_good)
    if share_good == 0.9:
        assert project.run().valid
    else:
        with pytest.raises(harness.InputError, match="its good has since moved by -"):
            project.run()


def is_judge(body):
    return body["model"] == "judge"
