"""Runs one node's tasks for `posse serve`: `python agent.py NODE GPUS [LABEL=VALUE ...]`.

A task runs its gang's annotation `command`. POSSE_SERVER and POSSE_TOKEN are read as the posse command reads them.
"""

import json
import os
import sys
import time
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import ProxyHandler, Request, build_opener

from process import Process

SERVER = os.environ.get("POSSE_SERVER", "http://127.0.0.1:7700")
TOKEN = os.environ.pop("POSSE_TOKEN", "")
LEASE_SECONDS = float(os.environ.get("POSSE_LEASE", "30"))
PAUSE_SECONDS = min(1.0, LEASE_SECONDS / 5)

Json = dict[str, Any]
Run = tuple[str, str, int]


def call(method: str, *path: str, body: Json | None = None) -> Any:
    url = "/".join([SERVER, "v1", *(quote(part, safe="") for part in path)])
    data = None if body is None else json.dumps(body).encode()
    request = Request(url, data, {"Authorization": f"Bearer {TOKEN}"}, method=method)
    with build_opener(ProxyHandler({})).open(request, timeout=10) as response:
        return json.loads(response.read() or "null")


def tell(action: str, run: Run, **more: str) -> None:
    try:
        call("POST", "gangs", run[0], action, body={"task": run[1], "placement": run[2], **more})
    except HTTPError as error:
        # Its gang has been deleted.
        if error.code != 404:
            raise


def start(task: Json) -> Process:
    spec, peers = call("GET", "gangs", task["gang"], "spec"), call("GET", "gangs", task["gang"])["tasks"]
    command = spec.get("annotations", {}).get("command", "echo 'the gang has no command' >&2; exit 1")
    variables = {
        "CUDA_VISIBLE_DEVICES": ",".join(map(str, task["devices"])),
        "RANK": str(task["index"]),
        "WORLD_SIZE": str(len(peers)),
        "MASTER_ADDR": peers[0]["node"] if peers else "",
    }
    return Process(command, variables, spec.get("grace", 30))


def step(node: str, tasks: dict[Run, Process]) -> None:
    for run, task in [(run, task) for run, task in tasks.items() if task.has_ended()]:
        if task.kill_at is None and task.shell.returncode == 0:
            tell("finish", run)
        elif task.kill_at is None:
            tell("fail", run, message=f"exit code {task.shell.returncode}")
        tasks.pop(run).close()
    running = [{"gang": gang, "task": task, "placement": placement} for gang, task, placement in tasks]
    work = call("PUT", "nodes", node, "lease", body={"length": LEASE_SECONDS, "running": running})
    for run in [(task["gang"], task["task"], task["placement"]) for task in work["stop"]]:
        if run in tasks:
            tasks[run].stop()
        else:
            tell("release", run)
    # Until it is ready, an old task may still have the devices of a new one.
    for task in work["run"] if work["ready"] else []:
        if (run := (task["gang"], task["task"], task["placement"])) not in tasks:
            tasks[run] = start(task)


def main(node: str, gpus: str, *labels: str) -> None:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    resources = {"gpu": gpus, "cpu": os.cpu_count(), "memory": memory}
    body = {"resources": resources, "labels": dict(label.split("=", 1) for label in labels)}
    tasks: dict[Run, Process] = {}
    has_joined = False
    while True:
        try:
            if not has_joined:
                call("PUT", "nodes", node, body=body)
                has_joined = True
            step(node, tasks)
        except HTTPError as error:
            print(f"{node}: {error.read().decode()}", file=sys.stderr)
        except (OSError, HTTPException) as error:
            # The tasks run on while the server is away.
            print(f"{node}: {error}", file=sys.stderr)
        time.sleep(PAUSE_SECONDS)


if __name__ == "__main__":
    main(*sys.argv[1:])
