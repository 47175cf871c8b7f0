"""kube-scheduler's extender protocol."""

import json
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness.case import KubeTest
from harness.objects import NODE, POD, gang, nodes, pod


class Extender(BaseHTTPRequestHandler):
    """Takes a pod off the node that its annotation names, and prefers the last node. It spells keys as some do."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        names = request["NodeNames"] or [item["metadata"]["name"] for item in request["Nodes"]["items"]]
        avoided = request["Pod"]["metadata"].get("annotations", {}).get("avoid", "").split()
        kept = [name for name in names if name not in avoided]
        passed = {"nodenames": kept} if request["NodeNames"] else {"Nodes": {"items": [{"metadata": {"name": name}} for name in kept]}}
        replies = {"/hook/filter": passed | {"failedNodes": dict.fromkeys(avoided, "no licence")},
                   "/hook/rank": [{"host": name, "score": 3 * int(name[-1])} for name in names]}
        reply = self.server.rewrite(self.path.rpartition("/")[2], replies[self.path])
        with suppress(OSError):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass


class Extenders(KubeTest):
    def extender(self, sends_names, rewrite=lambda _verb, reply: reply):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Extender)
        server.requests = self.requests = []
        server.rewrite = rewrite
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.addCleanup(server.server_close)
        self.addCleanup(server.shutdown)
        return f"""[[tiers]]
            [[tiers.plugins]]
            name = "extender"
            protocol = "kube"
            url = "http://127.0.0.1:{server.server_port}/hook"
            deadline = 2
            filter_verb = "filter"
            prioritize_verb = "rank"
            node_cache_capable = {json.dumps(sends_names)}"""

    def test_an_extender_is_asked_once_for_a_gang(self):
        self.create(nodes("n", 4))
        self.start(self.extender(True))
        self.create(gang("job", 2, gpu=8, annotations={"avoid": "n-3"}))
        self.assertCountEqual(self.until_bound("job", 2).values(), ["n-1", "n-2"])
        self.assertEqual([len(request["NodeNames"]) for request in self.requests], [4, 3])
        self.create(pod("picky", gpu=8, annotations={"avoid": "n-0 n-3"}))
        self.until_waiting("picky", "2 refused: no licence")

    def test_an_extender_that_a_reload_brings_gets_whole_objects(self):
        self.create(nodes("n", 3))
        self.patch(NODE, "n-0", metadata={"annotations": {"only": "here"}})
        replica = self.start()
        self.until_leader()
        replica.set_config(self.extender(False))
        self.until("the reload", lambda: "listing everything again" in replica.log())
        self.create(pod("job", gpu=8, annotations={"avoid": "n-2"}))
        self.assertEqual(self.until_bound("job"), {"job": "n-1"})
        self.assertIn({"only": "here"}, [item["metadata"].get("annotations") for item in self.requests[0]["Nodes"]["items"]])

    def test_only_nodes_that_passed_posses_filters_are_sent(self):
        self.create(nodes("n", 3), nodes("small", 1, gpu=4))
        self.patch(NODE, "n-2", spec={"taints": [{"key": "x", "effect": "NoSchedule"}]})
        self.start(self.extender(True))
        self.create(pod("job", gpu=8))
        self.assertEqual(self.until_bound("job"), {"job": "n-1"})
        self.assertEqual({tuple(request["NodeNames"]) for request in self.requests}, {("n-0", "n-1")})

    def test_members_share_a_call_only_if_they_are_equal_but_for_name_and_index(self):
        members = gang("job", 3, gpu=8)
        for at, member in enumerate(of for of in members if of["kind"] == "Pod"):
            own = {"batch.kubernetes.io/job-completion-index": str(at), "avoid": "n-0 n-1" if at == 2 else "n-3"}
            member["metadata"]["annotations"] = member["metadata"].get("annotations", {}) | own
            member["spec"]["hostname"] = f"host-{at}"
            member["spec"]["containers"][0]["env"] = [{"name": "RANK", "value": str(at)}]
        self.create(nodes("n", 4), members)
        self.patch(NODE, "n-2", spec={"unschedulable": True})
        self.start(self.extender(True))
        bound = self.until_bound("job", 3)
        self.assertEqual((bound.pop("job-2"), sorted(bound.values())), ("n-3", ["n-0", "n-1"]))
        self.assertEqual(len({request["Pod"]["metadata"]["name"] for request in self.requests}), 2)

    def test_a_member_that_changes_is_asked_about_by_itself(self):
        self.create(nodes("n", 2), gang("job", 2, gpu=8, annotations={"avoid": "n-1"}))
        self.start(self.extender(True))
        self.until_waiting("job-0", "no licence")
        self.patch(POD, "job-0", metadata={"annotations": {"avoid": ""}})
        self.assertEqual(self.until_bound("job", 2), {"job-0": "n-1", "job-1": "n-0"})

    def test_slow_scores_cost_only_the_scores(self):
        self.create(nodes("n", 2))
        self.start(self.extender(True, lambda verb, reply: time.sleep(4 * (verb == "rank")) or reply))
        self.create(pod("job", gpu=8))
        self.assertEqual(self.until_bound("job"), {"job": "n-0"})

    def test_a_reply_is_read_as_kube_scheduler_reads_it(self):
        def rewrite(verb, reply):
            if verb == "rank":
                return [{"Host": entry["host"], "Score": 50_000 + entry["score"] * 1000} for entry in reply]
            return reply | {"Nodes": {"items": [{"metadata": {"name": "n-3"}}]}}

        self.create(nodes("n", 4))
        self.start(self.extender(True, rewrite))
        self.create(pod("job", gpu=8, annotations={"avoid": "n-3"}))
        self.assertEqual(self.until_bound("job"), {"job": "n-2"})

    def test_a_reply_that_keeps_a_node_which_was_not_sent_is_an_error(self):
        self.create(nodes("n", 1))
        self.start(self.extender(True, lambda _verb, _reply: {"NodeNames": ["n-0", "n-7"]}))
        self.create(pod("job", gpu=8))
        self.until_waiting("job", "which was not sent")
