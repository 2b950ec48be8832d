"""Stands in for `vllm serve`: it has workers, needs its key, and misbehaves on request."""

import json
import os
import signal
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

args = sys.argv[1:]
key = os.environ["VLLM_API_KEY"]
stubborn = ["sh", "-c", "trap '' TERM; exec sleep 60"]
workers = [subprocess.Popen(stubborn), subprocess.Popen(stubborn, start_new_session=True)]
record = {
    "args": args,
    "env": dict(os.environ),
    "pids": [os.getppid(), os.getpid(), *(worker.pid for worker in workers)],
    "began": time.time(),
}
with Path(args[1], "starts.jsonl").open("a") as starts:
    starts.write(json.dumps(record) + "\n")
print(f"settings: key={key}", flush=True)
print(f"hub: {os.environ.get('HF_TOKEN')}, {os.environ.get('HARNESS_SECRETS')}", flush=True)

if "--fail" in args:
    print("ValueError: no room for the weights", *(f"frame {i}" for i in range(99)), sep="\n")
    sys.exit("RuntimeError: the engine did not start")
if "--hang" in args:
    signal.pause()
if "--slow" in args:
    time.sleep(0.5)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if self.headers["Authorization"] == f"Bearer {key}" else 401)
        self.end_headers()


HTTPServer(
    (args[args.index("--host") + 1], int(args[args.index("--port") + 1])), Handler
).serve_forever()
