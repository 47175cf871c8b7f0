"""Maintenance windows, expected starts and what-ifs on a dump."""

import json
import re
import time
from datetime import UTC, datetime

from harness import POSSE, output_of
from harness.case import KubeTest
from harness.objects import GROUP, NODE, gang, node, pod

HOUR = 3600
MAINTENANCE = "posse.dev/maintenance"


def lasting(estimate):
    return {"annotations": {"posse.dev/estimate": estimate}}


def from_now(hours):
    return datetime.fromtimestamp(time.time() + hours * HOUR, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def hours_until(message):
    start = datetime.fromisoformat(re.findall(r"\d{4}-\S+Z", message)[0])
    return round((start.timestamp() - time.time()) / HOUR, 1)


class Planning(KubeTest):
    def annotate(self, kind, name, key, value):
        self.patch(kind, name, metadata={"annotations": {key: value}})

    def expected_starts(self, group):
        return sorted(hours_until(event["message"]) for event in self.events(GROUP, group, "ExpectedStart"))

    def test_a_node_with_a_window_takes_only_what_ends_in_time(self):
        self.create(node("n-0"))
        self.annotate(NODE, "n-0", MAINTENANCE, f"{from_now(2)}/{from_now(4)}")
        self.create(pod("long", gpu=4, **lasting("3h")), pod("short", gpu=4, **lasting("1h")))
        self.start()
        self.until_bound("short")
        self.assertEqual(hours_until(self.until_waiting("long", "maintenance.*Expected start")["message"]), 4)
        self.annotate(NODE, "n-0", MAINTENANCE, None)
        self.until_bound("long")
        self.annotate(NODE, "n-0", MAINTENANCE, "next Tuesday")
        self.assertIn("expected two times", self.until_event(NODE, "n-0", "Refused")["message"])

    def test_a_start_counts_the_line_and_is_written_again_only_if_it_moves_far(self):
        self.create(node("n-0"), gang("runs", 1, lasting("1h"), gpu=8))
        self.start()
        self.until_bound("runs")
        self.create(gang("first", 1, lasting("2h"), gpu=8), gang("second", 1, lasting("1h"), gpu=8))
        self.until("a start behind both", lambda: self.expected_starts("second") == [3])
        # The one behind shows when the forecast with the new estimate has been written.
        self.annotate(GROUP, "first", "posse.dev/estimate", "2h4m")
        self.create(gang("third", 1, gpu=8))
        self.until("a start for the third", lambda: self.expected_starts("third") == [4.1])
        self.assertEqual(self.expected_starts("second"), [3])
        self.annotate(GROUP, "first", "posse.dev/estimate", "5h")
        self.until("a new start", lambda: self.expected_starts("second") == [3, 6])

    def test_a_what_if_on_a_dump(self):
        self.create(node("n-0"), pod("runs", gpu=8, nodeName="n-0"), gang("train", 2, gpu=8))
        dump = self.cluster.plane.dir / "dump.json"
        dump.write_text(self.cluster.kubectl("get", "nodes,pods,podgroups.scheduling.volcano.sh", "-A", "-o", "json"))
        train = f"podgroup/{self.namespace}/train"
        answer = json.loads(output_of(POSSE, "what-if", "--kube", dump, "--nodes-for", train, "--like", "n-0", "--output", "json"))
        self.assertEqual((answer["nodes_needed"], [(of["gang"], of["before"]) for of in answer["moved"]]), (2, [(train, None)]))
