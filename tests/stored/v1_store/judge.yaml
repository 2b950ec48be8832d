judge:
  model: judge-2
  base_url: http://127.0.0.1:8000/v1
  retries: 1
concurrency: 2
