"""The offline commands, on a real server's dump and against the real kube-scheduler."""

import json
import os
import random
import sys
import tempfile
import unittest
from pathlib import Path

from harness import BENCHES, POSSE, kube_bin, output_of
from harness.case import KubeTest
from harness.objects import gang, hypernode, matching, node, nodes, pod, queue

DUMPED = ("nodes,pods,namespaces,persistentvolumes,persistentvolumeclaims,storageclasses,priorityclasses,"
          "poddisruptionbudgets,replicasets,statefulsets,daemonsets,jobs,podgroups.scheduling.volcano.sh,"
          "queues.scheduling.volcano.sh,hypernodes.topology.volcano.sh,podgroups.scheduling.x-k8s.io")


def feasible(dump, namespace, name):
    explanation = output_of(POSSE, "explain", "--kube", dump, f"{namespace}/{name}", "--output", "json")
    return json.loads(explanation)["feasible"]


class Dump(KubeTest):
    def test_kubectls_output_is_accepted(self):
        self.create(nodes("n", 3), node("cordoned", unschedulable=True), hypernode("leaf", 1, matching("^n-")),
                    queue("team"), pod("theirs", gpu=1, schedulerName="other", nodeName="n-1"),
                    gang("train", 2, {"queue": "team"}, gpu=8))
        dump = self.cluster.plane.dir / "dump.json"
        dump.write_text(self.cluster.kubectl("get", DUMPED, "-A", "-o", "json"))
        self.assertEqual(feasible(dump, self.namespace, "train-0"), ["n-0", "n-2"])
        self.assertIn("train", output_of(POSSE, "replay", "kube", dump))


class Oracle(unittest.TestCase):
    def test_feasible_nodes_are_kube_schedulers_for_a_fresh_seed(self):
        seed = int(os.environ.get("ORACLE_SEED") or random.randrange(2, 2**31))
        count = int(os.environ.get("ORACLE_CASES") or 60)
        directory = Path(self.enterContext(tempfile.TemporaryDirectory()))
        answers, dump = directory / "oracle.jsonl", directory / "dump.json"
        output_of(sys.executable, BENCHES / "oracle.py", f"--bin={kube_bin()}", f"--seed={seed}", f"--cases={count}",
                  f"--out={answers}", timeout=None)
        cases = [json.loads(line) for line in answers.read_text().splitlines()]
        self.assertEqual(len(cases), count)
        for case in cases:
            with self.subTest(case["name"], ORACLE_SEED=seed):
                items = [*case["nodes"], *case["bound"], case["pod"]]
                dump.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
                metadata = case["pod"]["metadata"]
                self.assertEqual(feasible(dump, metadata["namespace"], metadata["name"]), case["feasible"],
                                 dump.read_text())
