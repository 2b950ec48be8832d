"""Rates replies with DeepEval's G-Eval.

The evaluation steps are given, as its docs advise for steady scores. `OpenAIModel` weights the
score by log-probabilities, which `LocalModel` would not.
"""

import asyncio

from deepeval.metrics import GEval
from deepeval.metrics.g_eval import Rubric
from deepeval.models import OpenAIModel
from deepeval.test_case import LLMTestCase, SingleTurnParams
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

STEPS = [
    "The input is a conversation so far, and the actual output is the assistant's last reply.",
    GUIDANCE,
    CRITERION["question"],
]
SCALE = [Rubric(score_range=(n, n), expected_outcome=t) for n, t in CRITERION["anchors"].items()]
SHOWN = [SingleTurnParams.INPUT, SingleTurnParams.ACTUAL_OUTPUT]

model = OpenAIModel(
    MODEL,
    cost_per_input_token=0,
    cost_per_output_token=0,
    generation_kwargs={"extra_body": NO_THINKING, "max_tokens": MOST_TOKENS},
    timeout=PATIENCE,
)
model.model_data.supports_log_probs = True  # it assumes so only of the models that it knows


async def score(history: str, reply: str) -> float | None:
    metric = GEval(CRITERION["name"], SHOWN, evaluation_steps=STEPS, rubric=SCALE, model=model)
    try:
        return 2 * await metric.a_measure(LLMTestCase(input=history, actual_output=reply))
    except ValueError:  # the answer was not JSON
        return None


async def main() -> None:
    write_scores(await asyncio.gather(*(score(**each) for each in REPLIES)))


asyncio.run(main())
