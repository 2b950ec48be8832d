"""A stateful MCP server over stdio, in the standard library, since the SDK takes a second to load.

It keeps a count in memory and another in a file. With a folder as its argument, it notes there its
own process and a child's, and neither ends when asked to.
"""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

if len(sys.argv) > 1:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    child = subprocess.Popen(["sleep", "600"], start_new_session=True, stdout=subprocess.DEVNULL)
    for pid in (os.getpid(), child.pid):
        Path(sys.argv[1], str(pid)).touch()

counted, stored = 0, Path(__file__).with_name("count.txt")
for line in sys.stdin:
    request = json.loads(line)
    method, name = request["method"], request.get("params", {}).get("name")
    answer = {"error": {"code": -32601, "message": "unknown method"}}
    if method == "initialize":
        version, info = request["params"]["protocolVersion"], {"name": "counter", "version": "1"}
        answer = {"result": {"protocolVersion": version, "capabilities": {}, "serverInfo": info}}
    elif method == "tools/list":
        names = "count", "counts", "key", "refuse", "die", "hang"
        tools = [{"name": each, "inputSchema": {"type": "object"}} for each in names]
        answer = {"result": {"tools": tools}}
    elif name == "die":
        sys.exit("out of luck")
    elif name == "hang":
        Path(sys.argv[1]).with_name("hanging").write_text(str(Path.cwd()))
        time.sleep(600)
    elif name:
        if name == "count":
            counted += 1
            stored.write_text(str(int(stored.read_text()) + 1))
        counts = {"in_memory": counted, "on_disk": int(stored.read_text())}
        text = {"key": os.environ.get("KEY"), "refuse": "no"}.get(name) or json.dumps(counts)
        content = [{"type": "text", "text": text}]
        answer = {"result": {"content": content, "isError": name == "refuse"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
