"""`--http`, and kube-scheduler's extender protocol."""

import json
import threading
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness.case import KubeTest
from harness.objects import NODE, gang, nodes, pod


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
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(replies[self.path]).encode())

    def log_message(self, *_):
        pass


class Http(KubeTest):
    def extender(self, sends_names):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Extender)
        server.requests = self.requests = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.addCleanup(server.server_close)
        self.addCleanup(server.shutdown)
        return f"""[[tiers]]
            [[tiers.plugins]]
            name = "extender"
            protocol = "kube"
            url = "http://127.0.0.1:{server.server_port}/hook"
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

    def test_the_status_api_shows_a_waiting_gang(self):
        self.create(nodes("n", 1), gang("job", 2, gpu=8))
        replica = self.start("", "--http=127.0.0.1:0")
        self.until_waiting("job-0")
        with closing(HTTPConnection(replica.log().partition("dashboard on http://")[2].split()[0])) as connection:
            connection.request("GET", "/v1/gangs?state=waiting")
            [row] = json.load(connection.getresponse())["items"]
            self.assertIn("holds 1 of 2 tasks", row["reason"])
            connection.request("DELETE", "/v1/nodes/n-0")
            self.assertEqual(connection.getresponse().status, 405)
