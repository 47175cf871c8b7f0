#!/usr/bin/env python3
"""Run baseline.py for kube-scheduler and for posse, in turns, and print the table of docs/performance.md."""

import argparse
import json
import shlex
import subprocess
import sys
from pathlib import Path
from statistics import median

ROWS = [
    ("pods bound each second", "pods_per_second", 1.0, "{:.0f}"),
    ("CPU for each pod", "scheduler_cpu_seconds_per_pod", 1000.0, "{:.2f} ms"),
    ("peak memory", "scheduler_peak_rss_mib", 1.0, "{:.1f} MiB"),
]


def baseline(flags: list[str]) -> dict[str, float]:
    script = Path(__file__).with_name("baseline.py")
    report: dict[str, float] = json.loads(subprocess.check_output([sys.executable, "-B", script, *flags]))
    return report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to baseline.py.")
    parser.add_argument("--posse", type=Path, default=Path("target/release/posse"))
    parser.add_argument("--runs", type=int, default=3, help="each figure is the median of so many")
    args, rest = parser.parse_known_args()
    if not args.posse.is_file() or args.runs < 1:
        parser.error(f"it needs at least one run, and {args.posse}: cargo build --release -p posse-cli")
    shared = ["--nodes", "5000", "--pods", "3000", *rest]
    command = f"{shlex.quote(str(args.posse.resolve()))} kube --kubeconfig {{kubeconfig}}"
    own = [*shared, "--scheduler-name", "posse", "--command", command]
    runs = [(baseline(shared), baseline(own)) for _ in range(args.runs)]

    print("| | kube-scheduler | posse | Ratio | In each run |\n|---|---|---|---|---|")
    for title, key, scale, form in ROWS:
        theirs, ours = (median(run[side][key] for run in runs) * scale for side in (0, 1))
        ratios = [ours / theirs] + [second[key] / first[key] for first, second in runs]
        ratio, *each = (f"{of:.2f}" if of >= 1 else f"1/{1 / of:.2f}" for of in ratios)
        print(f"| {title} | {form.format(theirs)} | {form.format(ours)} | {ratio} | {', '.join(each)} |")
    print(f"\nA pod time is {median(first['algorithm_seconds_per_pod'] for first, _ in runs):.5f} s.")


if __name__ == "__main__":
    main()
