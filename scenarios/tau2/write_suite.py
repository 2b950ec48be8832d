"""Writes suite.jsonl from your install of tau2: python write_suite.py [airline] [retail]"""

import json
import sys
from pathlib import Path
from typing import Any

from world import DOMAINS, RewardType, Task, load_domain

# isort: split
from tau2.agent.llm_agent import AGENT_INSTRUCTION, SYSTEM_PROMPT
from tau2.orchestrator.orchestrator import DEFAULT_FIRST_AGENT_MESSAGE


def case_of(domain: str, task: Task) -> dict[str, Any]:
    if task.initial_state:
        sys.exit(f"{domain} task {task.id} has an initial state, which world.py does not set up")
    policy = load_domain(domain).original.policy
    prompt = SYSTEM_PROMPT.format(domain_policy=policy, agent_instruction=AGENT_INSTRUCTION)
    criteria = task.evaluation_criteria
    judged = criteria.nl_assertions if RewardType.NL_ASSERTION in criteria.reward_basis else None
    return {
        "id": f"{domain}-{task.id}",
        "tags": {"domain": domain},
        "metadata": {"domain": domain, "task": task.id},
        "messages": [
            {"role": "system", "content": prompt},
            {"role": "assistant", "content": DEFAULT_FIRST_AGENT_MESSAGE.content},
        ],
        "user": {"goal": str(task.user_scenario)},
        "goal": [
            {"state": "reward", "at_least": 1},
            *({"ask": f"Was this expectation met? {each}"} for each in judged or ()),
        ],
    }


def main(domains: list[str]) -> None:
    if unknown := set(domains) - set(DOMAINS):
        sys.exit(f"{unknown.pop()} is not one of {', '.join(DOMAINS)}")
    cases = [case_of(name, task) for name in domains for task in load_domain(name).tasks.values()]
    suite = Path(__file__).with_name("suite.jsonl")
    suite.write_text("".join(json.dumps(case) + "\n" for case in cases))
    print(f"{suite} has {len(cases)} cases")


if __name__ == "__main__":
    main(sys.argv[1:] or list(DOMAINS))
