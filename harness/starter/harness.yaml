# A first run that needs no server and no GPU: one very small model plays every role.
# For results that mean something, give each role a capable model:
#   {model: org/name, base_url: "http://127.0.0.1:8000/v1", api_key_env: MY_KEY}
suite: scenarios/starter.yaml
depth: 1
store: runs

arms: # the first is the baseline
  baseline:
    model: HuggingFaceTB/SmolLM2-360M-Instruct
    system_prompt: You are a helpful assistant.
    temperature: 0.3
    max_tokens: 96
  candidate:
    model: HuggingFaceTB/SmolLM2-360M-Instruct
    system_prompt: You are a helpful assistant. Give one concrete next step, in two sentences at most.
    temperature: 0.3
    max_tokens: 96

user:
  model: HuggingFaceTB/SmolLM2-360M-Instruct
  temperature: 0.5
  max_tokens: 256

judge:
  model: HuggingFaceTB/SmolLM2-360M-Instruct
  rubric: rubrics/turn-quality.yaml

engagement:
  model: engagement # a demonstration; `harness engagement train` fits one to your own users
