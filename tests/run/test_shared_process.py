"""What an agent does to the whole process harms neither the run nor another arm."""

from pathlib import Path

import pytest

import harness
from harness.store.sealed import is_sealed
from harness.store.tables import read_sessions
from tests.support.projects import simple_cases

PLAIN = {"depth": 0, "user": None, "judge": None}


@pytest.mark.parametrize("when", ["wander()", ""], ids=["at import", "in a call"])
def test_code_that_changes_the_working_folder_moves_nothing(project, monkeypatch, when):
    project.write("sandbox/.keep", "")
    project.write(
        "bot.py",
        f"""
        import os, pathlib
        def wander(): os.chdir(pathlib.Path(__file__).with_name("sandbox"))
        def reply(messages): return wander() or "Hello"
        def ok(view): return wander() or True
        {when}
        """,
    )
    arms, checks = {"a": {"agent": "bot:reply"}}, [{"name": "ok", "python": "bot:ok"}]
    project.configure(simple_cases(2), arms=arms, checks=checks, **PLAIN)
    monkeypatch.chdir(project.folder)
    config = harness.load_config(project.path).model_copy(update={"folder": Path()})
    assert harness.run(config, "runs/first").valid

    monkeypatch.chdir(project.folder)
    project.configure(checks=[{"name": "fine", "python": "bot:ok"}])
    assert harness.rescore("runs/first", project.path, "runs/second").valid
    assert all(is_sealed(project.folder / "runs" / name) for name in ("first", "second"))
    assert [each.name for each in (project.folder / "sandbox").iterdir()] == [".keep"]


def test_an_agent_that_cancels_all_tasks_reaches_only_its_own_arms(project):
    project.write(
        "bot.py",
        """
        import asyncio
        waiting, tidied = asyncio.Event(), asyncio.Event()

        async def innocent(messages):
            waiting.set()
            await tidied.wait()
            return "Hello"

        async def tidy(messages):
            await waiting.wait()
            own = asyncio.create_task(asyncio.sleep(60))
            for task in asyncio.all_tasks() - {asyncio.current_task()}:
                task.cancel()
            tidied.set()
            await asyncio.wait([own])
            return "Hello"
        """,
    )
    arms = {name: {"agent": f"bot:{name}", "timeout": 20} for name in ("innocent", "tidy")}
    report = project.configure(simple_cases(1), arms=arms, **PLAIN).run()
    assert [each.session.error for each in read_sessions(report.run)] == [None, None]
