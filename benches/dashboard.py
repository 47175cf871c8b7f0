#!/usr/bin/env python3
"""Open the dashboard on a large cluster that changes, and print how often it refreshes and how long it blocks the page.

It needs Playwright and `chromium`. A long task is one that blocks the page for over 50 ms.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import tempfile
from contextlib import closing
from http.client import HTTPConnection
from itertools import pairwise
from pathlib import Path
from typing import Any

from playwright.sync_api import sync_playwright

Json = dict[str, Any]

NODES_PER_RACK, RACKS_PER_IB = 20, 25
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
WATCH = """() => {
  window.longTasks = [];
  new PerformanceObserver((list) => longTasks.push(...list.getEntries().map(({ duration }) => duration))).observe({ type: "longtask" });
  performance.clearResourceTimings();
  performance.setResourceTimingBufferSize(10000);
}"""
MAP_READS = """() => performance.getEntriesByType("resource").filter(({ name }) => name.includes("dashboard/map")).map(({ startTime }) => startTime)"""


def send(address: str, method: str, path: str, body: Json) -> None:
    with closing(HTTPConnection(address)) as connection:
        connection.request(method, path, json.dumps(body))
        reply = connection.getresponse()
        if reply.status >= 300:
            raise SystemExit(f"{method} {path}: {reply.read().decode()}")


def gangs(name: str, count: int, tasks: int, gpus: int) -> Json:
    roles = [{"name": "worker", "replicas": tasks, "requests": {"gpu": gpus}}]
    return {"name": name, "count": count, "estimate": "8h", "topology": {"required": "ib"}, "roles": roles}


def fill(address: str, nodes: int, all_gangs: int) -> None:
    """Four gangs in five run, on whole or shared nodes. The others wait."""
    racks = [
        {"name": f"n{rack}", "count": NODES_PER_RACK, "resources": {"gpu": 8},
         "labels": {"ib": f"i{rack // RACKS_PER_IB}", "rack": f"r{rack}"}}
        for rack in range(nodes // NODES_PER_RACK)
    ]
    send(address, "POST", "/v1/batch", {"nodes": racks})
    fifth = all_gangs // 5
    for entry in (gangs("whole", 2 * fifth, 4, 8), gangs("part", 2 * fifth, 2, 3), gangs("large", fifth, 400, 8)):
        send(address, "POST", "/v1/batch", {"gangs": [entry]})


def watch(address: str, view: str, seconds: int) -> Json:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_page(viewport={"width": 1360, "height": 860})
        page.goto(f"http://{address}/#{view}")
        page.wait_for_selector("#gangs li", timeout=120_000)
        page.evaluate(WATCH)
        for second in range(seconds):
            send(address, "POST", "/v1/batch", {"gangs": [gangs(f"new-{len(view)}-{second}", 2, 1, 1)]})
            page.wait_for_timeout(1000)
        periods = [after - before for before, after in pairwise(page.evaluate(MAP_READS))]
        long_tasks = page.evaluate("longTasks")
    return {"view": view, "refreshes": len(periods), "median_period_ms": round(statistics.median(periods)),
            "longest_period_ms": round(max(periods)), "long_tasks_ms": long_tasks}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("posse", help="the binary")
    parser.add_argument("--nodes", type=int, default=10_000)
    parser.add_argument("--gangs", type=int, default=5000)
    parser.add_argument("--seconds", type=int, default=20, help="for each view")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "posse.toml")
        config.write_text('topology.levels = ["ib", "rack"]', encoding="utf-8")
        command = [args.posse, "serve", "--listen", "127.0.0.1:0", "--data", f"{folder}/data", "--config", str(config)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout
                address = server.stdout.readline().partition("http://")[2].strip()
                fill(address, args.nodes, args.gangs)
                for view in ("", "color=gang&gang=large-0"):
                    print(json.dumps(watch(address, view, args.seconds)), flush=True)
            finally:
                server.kill()


if __name__ == "__main__":
    main()
