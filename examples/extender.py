#!/usr/bin/env python3
"""A webhook for the plugin `extender`. It keeps GPU tasks off nodes with errors, and prefers cool nodes.

    python3 examples/extender.py 8000 &
    posse simulate examples/extender.toml
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any


def judge(task: dict[str, Any], nodes: list[dict[str, Any]]) -> dict[str, Any]:
    never, scores = {}, {}
    for node in nodes:
        if "gpu" in task["requests"] and "xid" in node["labels"]:
            never[node["name"]] = f"GPU error {node['labels']['xid']}"
        scores[node["name"]] = 100 - int(node["labels"].get("celsius", 50))
    return {"never": never, "scores": scores}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply = json.dumps(judge(request["task"], request["nodes"])).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1]) if len(sys.argv) > 1 else 8000), Handler)
    print(f"listening on http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
