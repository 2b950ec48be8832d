"""Rates replies with Inspect's `model_graded_qa`, with its own instructions and partial credit.

The stock template begins with a random code, so a server can cache none of it. This one has no
code and puts the criterion first, which saves Inspect most of its reading.
"""

from grading import (
    CRITERION,
    GUIDANCE,
    MODEL,
    MOST_TOKENS,
    NO_THINKING,
    PATIENCE,
    REPLIES,
    write_scores,
)
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import GenerateConfig, ModelOutput, get_model
from inspect_ai.scorer import model_graded_qa
from inspect_ai.solver import Generate, Solver, TaskState, solver

GRADES = {"I": 0, "P": 1, "C": 2}
TEMPLATE = """You are assessing the assistant's last reply in a conversation, based on a criterion.

[BEGIN CRITERION]
{criterion}
[END CRITERION]

[BEGIN CONVERSATION]
{question}
[END CONVERSATION]

[BEGIN SUBMISSION]
{answer}
[END SUBMISSION]

The submission is the assistant's last reply. Does it meet the criterion?
{instructions}"""


@solver
def logged_reply() -> Solver:
    async def solve(state: TaskState, generate: Generate) -> TaskState:
        state.output = ModelOutput.from_content("logged", state.metadata["reply"])
        return state

    return solve


anchors = zip(GRADES.items(), CRITERION["anchors"].values(), strict=True)
criterion = [GUIDANCE, CRITERION["question"], *(f"Grade {g} is {n}: {t}" for (g, n), t in anchors)]
samples = [
    Sample(each["history"], target=criterion, metadata={"reply": each["reply"]}) for each in REPLIES
]
config = GenerateConfig(
    temperature=0, max_tokens=MOST_TOKENS, extra_body=NO_THINKING, max_connections=len(samples)
)
grader = get_model(f"openai-api/stub/{MODEL}", config=config, client_timeout=PATIENCE)
scorer = model_graded_qa(TEMPLATE, partial_credit=True, model=grader)
[log] = eval(Task(samples, solver=logged_reply(), scorer=scorer), grader)
assert log.status == "success", log.error
write_scores([GRADES.get(each.scores["model_graded_qa"].value) for each in log.samples])
