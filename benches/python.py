#!/usr/bin/env python3
"""The cost of a one-task gang on 5,000 nodes through Python, beside the same through Rust. Run `pip install .` first."""

import statistics
import subprocess
import time
from pathlib import Path

import posse

NODES = 5000
BATCHES = 80
BATCH = 256
RUNS = 9


def gang(at: int) -> posse.Json:
    requests = {"gpu": (1, 2, 0.5, 0)[at % 4], "cpu": 1 + at // 4 % 4, "memory": "8Gi"}
    return {"name": f"job-{at}", "roles": [{"name": "worker", "requests": requests}]}


def run() -> float:
    """From making the first gang until the last placement has been read, with the package's defaults."""
    with posse.Posse() as scheduler:
        scheduler.put_nodes({"name": "node", "count": NODES, "resources": {"cpu": 96, "memory": "768Gi", "gpu": 8}})
        events = scheduler.events("placed")
        started = time.perf_counter()
        for first in range(0, BATCHES * BATCH, BATCH):
            scheduler.submit(*map(gang, range(first, first + BATCH)))
            for _ in range(BATCH):
                events.next()
        return (time.perf_counter() - started) / (BATCHES * BATCH)


def main() -> None:
    command = ["cargo", "bench", "--quiet", "--bench", "batches"]
    pairs = []
    with subprocess.Popen(command, cwd=Path(__file__).parent, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as rust:
        assert rust.stdin and rust.stdout
        # The two take turns, so that a slow spell of the machine does not fall on one of them.
        for _ in range(RUNS):
            rust.stdin.write(b"\n")
            rust.stdin.flush()
            pairs.append((float(rust.stdout.readline()), run()))
    in_rust, in_python = map(statistics.median, zip(*pairs, strict=True))
    print(f"Rust {in_rust * 1e6:.1f} us, Python {in_python * 1e6:.1f} us a gang: {in_python / in_rust:.2f} times")


if __name__ == "__main__":
    main()
