"""Runs `posse kube` against real etcd and kube-apiserver.

The stories of `scene` have Kubernetes' own controllers and a scripted kubelet. The tests of `case` have neither, so
that they can stop a pod or a request at any point.

$KUBE_BIN holds etcd, kube-apiserver, kube-scheduler, helm and kubectl; without it the tests are skipped.
$POSSE is the binary, by default target/debug/posse.
"""

import os
import subprocess
import sys
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
BENCHES = ROOT / "benches/kube"
POSSE = Path(os.environ.get("POSSE") or ROOT / "target/debug/posse").resolve()

sys.path.insert(0, str(BENCHES))


def kube_bin() -> Path:
    if not os.environ.get("KUBE_BIN"):
        raise unittest.SkipTest("set KUBE_BIN to a directory with etcd, the Kubernetes binaries and helm")
    return Path(os.environ["KUBE_BIN"]).resolve()


def output_of(*argv: str | Path, stdin: str = "", timeout: float | None = 120) -> str:
    done = subprocess.run(argv, input=stdin, capture_output=True, text=True, timeout=timeout, check=False)
    if done.returncode:
        raise AssertionError(f"`{' '.join(map(str, argv))}` exited with {done.returncode}:\n{done.stderr}")
    return done.stdout
