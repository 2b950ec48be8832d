import pytest

from tests.support.projects import simple_cases


@pytest.fixture
def nightly(project):
    """One agent that says what `say.txt` holds, with a gate on the judge's score."""
    project.write("say.txt", "Good")
    project.write(
        "bot.py",
        """
        from pathlib import Path

        def reply(messages):
            return Path(__file__).with_name("say.txt").read_text()
        """,
    )
    gate = {"guardrails": [{"metric": "quality", "margin": 1}]}
    arms = {"a": {"agent": "bot:reply"}}
    return project.configure(simple_cases(40), arms=arms, depth=0, user=None, gate=gate)
