suite: scripted.jsonl
depth: 0
concurrency: 2
arms:
  a:
    model: arm-a
    base_url: http://127.0.0.1:8000/v1
    retries: 1
  b:
    model: arm-b
    base_url: http://127.0.0.1:8000/v1
    retries: 1
