"""Leader election, and crashes in the middle of a bind."""

import time
from datetime import UTC, datetime

from harness.case import KubeTest
from harness.cluster import HOME
from harness.objects import IB_LEVEL, LEASE, ONE_IB, gang, ib_nodes, node, pod, pod_group, pods
from harness.proxy import UNAVAILABLE, BindGate, too_many_requests

SHORT_LEASE = "--lease-duration=4s"


class MidBind(KubeTest):
    """Six gangs of eight fill three domains exactly, so one misplaced pod leaves a gang without room."""

    GANGS = tuple(f"train-{index}" for index in range(6))

    def start_and_stall(self):
        self.create(ib_nodes(a=8, b=8, c=8), *[gang(name, 8, ONE_IB, gpu=4) for name in self.GANGS])
        self.gate = BindGate(allowed=19)
        self.addCleanup(self.gate.open)
        posse = self.start(IB_LEVEL, SHORT_LEASE, via=self.proxy(self.gate))
        self.until_bound("train", 19)
        return posse

    def assert_some_gang_is_partial(self):
        self.assertTrue(any(0 < len(self.bound(name)) < 8 for name in self.GANGS), self.bound())

    def assert_every_gang_ends_whole(self):
        self.until_bound("train", 48, timeout=90)
        for name in self.GANGS:
            self.assertEqual(len(self.domains(self.bound(name))), 1, f"{name} is split: {self.bound(name)}")
        self.assertEqual(self.evicted(), set())
        self.assert_no_node_overfull()

    def test_the_standby_takes_over_from_a_killed_leader(self):
        leader = self.start_and_stall()
        holder = self.until_leader()
        standby = self.start(IB_LEVEL, SHORT_LEASE)
        self.until("the standby to be ready", lambda: standby.passes("readinessProbe"))
        self.assert_some_gang_is_partial()  # The gate keeps it so until the kill.
        leader.kill()
        self.assert_every_gang_ends_whole()
        self.assertNotEqual(self.until_leader(), holder)

    def test_the_leader_outlives_an_api_server_restart(self):
        self.start_and_stall()
        self.assert_some_gang_is_partial()
        with self.cluster.plane.apiserver_down():
            self.gate.open()
        self.forget_calls()  # An API server forbids everything until it has read its roles.
        self.assert_every_gang_ends_whole()
        self.settle()


class Election(KubeTest):
    def set_holder(self, holder):
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        self.api.text("PATCH", LEASE.path(HOME, "posse"), {"spec": {"holderIdentity": holder, "renewTime": now}})

    def renew_as_thief(self, seconds):
        """A standby gives no sign of life, so give it time to do wrong."""
        for _ in range(seconds * 4):
            time.sleep(0.25)
            self.assertEqual(self.lease()["holderIdentity"], "thief")
            self.set_holder("thief")

    def test_a_half_bound_gang_is_completed_in_its_domain(self):
        # By themselves, the other two pods would fit a exactly.
        self.create(ib_nodes(a=2, b=6, c=4), pod_group("train", 4, **ONE_IB),
                    [pod(f"train-bound-{index}", gpu=8, group="train", nodeName=f"b-{index}") for index in (0, 1)],
                    pods("train", 2, gpu=8, group="train"))
        self.start(IB_LEVEL)
        self.assertEqual(self.domains(self.until_bound("train", 4)), {"b"})
        self.assertEqual(self.evicted(), set())

    def test_sigterm_releases_the_lease(self):
        # No Lease expires within this test.
        self.create(node("n"))
        leader = self.start("", "--lease-duration=10m")
        holder = self.until_leader()
        standby = self.start("", "--lease-duration=10m")
        self.until("the standby to be ready", lambda: standby.passes("readinessProbe"))
        self.assertEqual(self.until_leader(), holder)
        self.assertEqual(leader.terminate(), 0)
        self.settle()
        self.assertNotEqual(self.until_leader(), holder)

    def test_a_leader_whose_lease_is_stolen_drops_its_binds_and_stands_by(self):
        tried = []

        def throttle_binds(request):
            if not request.is_bind:
                return None
            tried.append(request)
            return too_many_requests(1)

        self.create(node("n"), gang("train", 4, gpu=1))
        proxy = self.proxy(throttle_binds)
        posse = self.start(via=proxy)
        self.until("binds to be under way", lambda: tried)
        self.set_holder("thief")
        self.renew_as_thief(2)
        proxy.rule = lambda _: None
        self.create(pod("late"))
        self.renew_as_thief(3)
        self.assertEqual(self.bound(), {})
        self.assertTrue(posse.passes("readinessProbe"))
        self.set_holder(None)
        self.until_bound("", 5)

    def test_it_is_live_at_once_and_ready_when_it_can_read_the_lease(self):
        proxy = self.proxy(lambda request: UNAVAILABLE if "/leases" in request.path else None)
        posse = self.start("", SHORT_LEASE, via=proxy)
        self.until("posse to be live", lambda: posse.passes("livenessProbe"))
        self.assertFalse(posse.passes("readinessProbe"))
        proxy.rule = lambda _: None
        self.until("posse to be ready", lambda: posse.passes("readinessProbe"))
