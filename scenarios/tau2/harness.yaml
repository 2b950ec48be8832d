# The airline and retail domains of sierra-research/tau2-bench: see docs/tools.md for the steps.
suite: suite.jsonl             # from write_suite.py
depth: 100
environment: "world:World"

arms:
  mine:
    model: Qwen/Qwen3-8B
    base_url: http://127.0.0.1:8000/v1
    temperature: 0
    max_steps: 100

user:
  model: Qwen/Qwen3-8B
  base_url: http://127.0.0.1:8000/v1
  temperature: 0
  instructions: >-
    Give only what the assistant needs for its present step, and invent no fact that your goal
    lacks. If you are transferred to another agent, the conversation is over.
judge:                         # also decides the retail tasks' assertions in words
  model: Qwen/Qwen3-8B
  base_url: http://127.0.0.1:8000/v1
