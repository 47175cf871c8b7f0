"""A node keeps what a request does not mean to change."""

from harness import ServeTest, gang, node


class Nodes(ServeTest):
    def setUp(self):
        super().setUp()
        self.server = self.start()
        self.server.put("nodes", "box1", node(ib="a") | {"taints": ["old:PreferNoSchedule", "x=y:PreferNoSchedule"]})

    def cordoned(self):
        return self.server.get("/v1/nodes/box1")["cordoned"]

    def test_a_node_without_resources_is_refused(self):
        before = self.server.get("/v1/nodes/box1")
        self.assert_problem(self.server.call("PUT", "/v1/nodes/box1", {"cordoned": True}), 422, "resources", "cordon")
        self.assert_problem(self.server.call("POST", "/v1/batch", {"nodes": [{"name": "box1"}]}), 422, "nodes[0].resources")
        self.assertEqual(self.server.get("/v1/nodes/box1"), before)

    def test_a_cordon_outlasts_a_registration_and_a_restart(self):
        before = self.server.get("/v1/nodes/box1")
        self.assertEqual(self.server.ok("POST", "/v1/nodes/box1/cordon"), before | {"cordoned": True})
        self.assertTrue(self.server.put("nodes", "box1", node(4))["cordoned"])
        self.server.batch(nodes=[node() | {"name": "box1"}])
        self.server.kill()
        self.server = self.start()
        self.assertIn("1 cordoned", self.server.put("gangs", "job", gang())["reason"])
        self.assertFalse(self.server.ok("POST", "/v1/nodes/box1/uncordon")["cordoned"])
        self.assertEqual(self.server.gang("job")["running"], 1)
        self.assert_problem(self.server.call("POST", "/v1/nodes/box2/cordon"), 404, None, "box2")

    def test_a_batch_cordons_and_a_stated_key_or_a_removal_ends_a_cordon(self):
        cordon, again = {"action": "cordon", "node": "box1"}, node() | {"name": "box1"}
        self.server.batch(changes=[cordon], nodes=[again])
        self.assertTrue(self.cordoned())
        self.server.batch(changes=[{"action": "remove-node", "node": "box1"}], nodes=[again])
        self.assertFalse(self.cordoned())
        self.server.batch(changes=[cordon], nodes=[again | {"cordoned": False}])
        self.assertFalse(self.cordoned())

    def test_a_nodes_answer_can_be_sent_back(self):
        self.server.put("nodes", "box1", self.server.get("/v1/nodes/box1") | {"resources": {"gpu": 8, "cpu": 0.5, "memory": "1Ti"}})
        self.server.put("gangs", "job", gang())
        answer = self.server.get("/v1/nodes/box1")
        self.assertEqual((answer["gangs"], self.server.put("nodes", "box1", answer)), ({"job": 1}, answer))
        self.server.batch(nodes=[answer])
        self.server.kill()
        self.assertEqual(self.start().get("/v1/nodes/box1"), answer)
