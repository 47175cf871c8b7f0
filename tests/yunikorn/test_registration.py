"""Who may talk to posse, and what outlives a stream or a registration."""

from harness import YunikornTest, config, leaf

QUEUES = """
partitions:
  - name: default
    queues:
      - name: filed
        submitacl: "*"
"""


class Registration(YunikornTest):
    def test_a_bad_config_is_refused_with_its_place(self):
        self.launch()
        for place, bad in (("maxapps", leaf("a", maxapps=1)),
                           ("research", leaf("research", resources={"guaranteed": {"vcore": 2}, "max": {"vcore": 1}}))):
            self.assertIn(place, self.refused("INVALID_ARGUMENT", lambda bad=bad: self.register(config(bad))))
        self.register()

    def test_only_the_registered_manager_is_served(self):
        self.launch()
        self.open("Node")
        self.node("n", "CREATE", 1)
        self.until_ended(self.streams["Node"], "FAILED_PRECONDITION")
        self.register()
        self.refused("FAILED_PRECONDITION", lambda: self.register(rm="other"))
        for kind in ("Node", "Application", "Allocation"):
            self.open(kind)
            self.send(kind, rm="other")
            self.until_ended(self.streams[kind], "FAILED_PRECONDITION")

    def test_the_default_config_has_a_queue_for_each_namespace(self):
        self.start("")
        self.assertIsNone(self.offer("job", "", tags={"namespace": "web"}))

    def test_the_queues_file_stands_in_for_an_empty_config(self):
        self.start("", "--queues", self.file("queues.yaml", QUEUES))
        self.assertIsNone(self.offer("job", "root.filed"))
        self.register()
        self.assertTrue(self.offer("job", "root.filed"))

    def test_registering_again_drops_the_state_and_a_replay_recovers_it(self):
        self.start()
        self.add_node("n", 1)
        self.submit("job", 1)
        self.until_placed("job")
        self.settle()
        self.register()
        self.heard.clear()
        self.add_node("n", 1)
        self.submit("job")
        self.ask("job-0", "job-1", nodeID="n")  # Recovery does not check capacity.
        self.ask("job-2")
        self.assertEqual(self.assert_placed("job", 2), {"job-0": "n", "job-1": "n"})
        self.release("job-0", "job-1")
        self.until_placed("job-2")


class Streams(YunikornTest):
    def place_while_closed(self):
        self.start()
        self.submit("job", 2)
        self.settle()
        self.streams["Allocation"].cancel()
        self.submit("idle")  # A round trip, in which posse learns of the cancellation.
        self.add_node("n", 2)
        self.until_states("job", "Accepted", "Running")
        self.assertEqual(self.placed("job"), {})

    def test_answers_are_kept_for_the_next_stream(self):
        self.place_while_closed()
        self.open("Allocation")
        self.assert_placed("job", 2)
        keys = [each.allocationKey for each in self.heard["Allocation.new"]]
        self.assertCountEqual(keys, set(keys), "each is announced once")

    def test_registering_again_drops_kept_answers(self):
        self.place_while_closed()
        self.register()
        self.open("Allocation")
        self.assert_placed("job", 0)

    def test_a_new_stream_replaces_the_older(self):
        self.start()
        self.settle()
        for kind, older in list(self.streams.items()):
            self.open(kind)
            self.until_ended(older, "ABORTED")
        self.settle()
