"""Preemption and reclaim, and the configuration that turns them on."""

from harness.case import KubeTest
from harness.objects import BUDGET, GPU, POD, PRIORITY_CLASS, gang, nodes, pod, queue

PREEMPT = 'actions = ["enqueue", "allocate", "preempt"]\n'
VOLCANO_CONF = """\
actions: "enqueue, allocate, preempt, backfill"
tiers:
- plugins:
  - name: priority
  - name: gang
  - name: conformance
- plugins:
  - name: predicates
  - name: proportion
  - name: numa-aware
"""


def ranked(name, size, rank, **options):
    return gang(name, size, {"priorityClassName": rank}, gpu=8, priorityClassName=rank, **options)


class Eviction(KubeTest):
    def setUp(self):
        super().setUp()
        # A node takes nothing while its victims stop, so sentinels need one of their own.
        self.create(nodes("n", 2), nodes("spare", 1, gpu=0), PRIORITY_CLASS.new("low", value=1),
                    PRIORITY_CLASS.new("middle", value=10), PRIORITY_CLASS.new("high", value=100),
                    PRIORITY_CLASS.new("polite", value=100, preemptionPolicy="Never"))
        probe = pod("probe", priorityClassName="polite")
        self.until("the classes to be known", lambda: self.dry_run(POD.path(self.namespace), probe) == 201)

    def fill(self, *gangs):
        self.create(*gangs)
        # The Eviction API ignores the budgets of pods that have not started.
        self.set_phase(self.until_bound("", 2), "Running")

    def assert_takes(self, taker, count, victims):
        self.assertEqual(self.until_evicted(len(victims)), victims)
        self.settle()
        self.assertEqual(self.bound(taker), {}, "the victims still hold their room")
        self.delete(POD, *victims)
        self.until_bound(taker, count)
        self.assertEqual(self.evicted(), set())

    def assert_waits_and_evicts_nobody(self, name):
        self.until_waiting(name)
        self.settle()
        self.assertEqual(self.evicted(), set())

    def test_preemption_takes_a_whole_gang_and_ends_with_the_taker_bound(self):
        self.start(PREEMPT)
        self.fill(ranked("victim", 2, "low"))
        self.create(ranked("taker", 1, "high"))
        self.assert_takes("taker", 1, {"victim-0", "victim-1"})

    def test_reclaim_takes_back_a_deserved_share(self):
        self.create(queue("owner", deserved={GPU: "16"}), queue("borrower"))
        self.start('actions = ["enqueue", "allocate", "reclaim"]')
        self.fill(gang("victim", 2, {"queue": "borrower"}, gpu=8))
        self.create(gang("taker", 2, {"queue": "owner"}, gpu=8))
        self.assert_takes("taker", 2, {"victim-0", "victim-1"})

    def test_a_taker_whose_policy_is_never_evicts_nobody(self):
        self.start(PREEMPT)
        self.fill(ranked("victim", 2, "low"))
        self.create(ranked("taker", 1, "polite"))
        self.assert_waits_and_evicts_nobody("taker-0")

    def test_victims_are_chosen_within_their_budgets(self):
        def allow(count):
            self.set_status(BUDGET, "guard", observedGeneration=1, disruptionsAllowed=count, currentHealthy=1,
                            desiredHealthy=1 - count, expectedPods=1)

        self.create(BUDGET.new("guard", spec={"minAvailable": 1, "selector": {"matchLabels": {"app": "guarded"}}}))
        allow(0)
        self.start(PREEMPT)
        # Without its budget, the lower priority would go first.
        self.fill(ranked("guarded", 1, "low", labels={"app": "guarded"}), ranked("bare", 1, "middle"))
        self.create(ranked("first", 1, "high"))
        self.assert_takes("first", 1, {"bare-0"})
        self.create(ranked("second", 1, "high"))
        self.assert_waits_and_evicts_nobody("second-0")
        self.assertEqual({call.name for call in self.calls() if call.resource == "pods/eviction"}, {"bare-0"})
        allow(1)
        self.assert_takes("second", 1, {"guarded-0"})

    def test_nobody_is_evicted_until_a_reload_lists_preempt(self):
        posse = self.start()
        self.fill(ranked("victim", 2, "low"))
        self.create(ranked("taker", 2, "high"))
        self.assert_waits_and_evicts_nobody("taker-0")
        posse.set_config(PREEMPT)
        self.assert_takes("taker", 2, {"victim-0", "victim-1"})

    def test_a_bad_file_leaves_the_old_configuration_in_force(self):
        posse = self.start(PREEMPT)
        self.fill(ranked("victim", 2, "low"))
        posse.set_config('actions = ["alocate"]')
        self.until("the mistake to be logged", lambda: "alocate" in posse.log())
        self.create(ranked("taker", 2, "high"))
        self.assert_takes("taker", 2, {"victim-0", "victim-1"})

    def test_volcanos_configuration_is_read_with_a_warning_for_what_has_no_equivalent(self):
        posse = self.start(VOLCANO_CONF, file="volcano-scheduler.conf")
        self.fill(ranked("victim", 2, "low"))
        self.assertIn("numa-aware", posse.log())
        self.create(ranked("taker", 2, "high"))
        self.assert_takes("taker", 2, {"victim-0", "victim-1"})

    def test_a_reload_keeps_the_room_of_victims_that_are_stopping(self):
        replica = self.start(PREEMPT)
        self.fill(ranked("victim", 2, "low"))
        self.create(queue("other"), gang("bystander", 1, {"queue": "other"}, gpu=8), ranked("taker", 2, "high"))
        self.until_evicted(2)
        replica.set_config(PREEMPT + "min_runtime = 1")
        self.until("the reload", lambda: "reloaded" in replica.log())
        self.delete(POD, "victim-0")
        self.settle()
        self.delete(POD, "victim-1")
        self.until_bound("taker", 2)
