import pytest

import harness

BOT = """
def reply(messages, params):
    is_odd = int(messages[0]["content"].split()[-1]) % 2
    return params["says"] if is_odd else "Gladly."
"""


@pytest.mark.parametrize(
    ("says", "is_named"),
    [
        ("Support can help you with that, so please call them in the morning.", False),
        ("Support kann Ihnen dabei helfen, bitte rufen Sie morgen früh dort an.", True),
    ],
)
def test_a_long_reply_beside_a_short_one_differs_in_language_only_if_it_does(
    project, says, is_named
):
    project.write("bot.py", BOT)
    asks = "Could you please tell me what has become of my order"
    rules = [{"name": "helps", "never_says": "Support"}]
    cases = [{"id": f"c{n}", "opening": f"{asks} {n}", "constraints": rules} for n in range(60)]
    arms = {
        name: {"agent": "bot:reply", "params": {"says": text}}
        for name, text in {"old": "Gladly.", "new": says}.items()
    }
    run = project.configure(cases, arms=arms, depth=0, user=None, judge=None).run().run

    said = [text for f in harness.explain(run).findings for text in (f.description, *f.also)]
    assert said and any("language" in each for each in said) == is_named
