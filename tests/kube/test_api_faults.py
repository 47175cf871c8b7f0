"""An API server that refuses, throttles, lags or forgets. Waits have lower bounds only, which load cannot break."""

import time
from collections import defaultdict

from harness.case import KubeTest
from harness.objects import POD, QUEUE, gang, node, nodes, pod, queue
from harness.proxy import EXPIRED_WATCH, too_many_requests


class Binds(KubeTest):
    def test_a_refused_bind_is_retried_with_a_doubling_back_off(self):
        def attempts():
            return [call.received for call in self.calls() if (call.resource, call.name) == ("pods/binding", "train-1")]

        self.create(nodes("n", 2), gang("train", 2, gpu=8))
        self.refuse_binds("train-1")
        self.start()
        self.until("three attempts", lambda: len(attempts()) >= 3)
        self.allow_binds()
        first, second, third = attempts()[:3]
        self.assertGreater(second - first, 0.9)
        self.assertGreater(third - second, 1.9)
        self.until_bound("train", 2)
        self.assertEqual(self.evicted(), set())

    def test_a_gang_that_stays_partial_is_evicted(self):
        self.create(nodes("n", 3), gang("train", 3, gpu=8))
        self.refuse_binds("train-2")
        self.start('repair_timeout = "3s"')
        self.assertEqual(self.until_evicted(2), {"train-0", "train-1"})
        self.delete(POD, "train-0", "train-1")
        self.create(gang("next", 3, gpu=8))
        self.until_bound("next", 3)

    def test_retry_after_is_honoured(self):
        attempts = defaultdict(list)

        def throttle_each_bind_once(request):
            if not request.is_bind:
                return None
            attempts[request.path].append(time.monotonic())
            # Longer than the first back-off, so that the two can be told apart.
            return too_many_requests(3) if len(attempts[request.path]) == 1 else None

        self.create(node("n"), gang("train", 2, gpu=1))
        self.start(via=self.proxy(throttle_each_bind_once))
        self.until_bound("train", 2)
        self.assertEqual(len(attempts), 2)
        for first, second, *_ in attempts.values():
            self.assertGreater(second - first, 2.9)


class Watches(KubeTest):
    def test_nothing_is_scheduled_before_the_caches_are_full(self):
        def delay_queues(request):
            if request.path.endswith("/queues"):
                time.sleep(2)

        self.create(node("n"), queue("default"), pod("early", gpu=1))
        self.set_status(QUEUE, "default", state="Closed")
        self.start(via=self.proxy(delay_queues))
        self.until_waiting("early", "(?i)closed")

    def test_a_deletion_is_noticed_although_the_watch_expired(self):
        def expire_until_listed(request):
            if request.path != "/api/v1/pods":
                return None
            if request.resumes_a_watch:
                return EXPIRED_WATCH
            if deleted:
                proxy.rule = lambda _: None
            return None

        self.create(node("n"), pod("theirs", gpu=8, schedulerName="other", nodeName="n"), pod("ours", gpu=8))
        proxy = self.proxy()
        self.start(via=proxy)
        self.until_waiting("ours")
        self.settle()
        deleted = False
        proxy.rule = expire_until_listed
        proxy.cut_watches()
        self.delete(POD, "theirs")
        deleted = True
        self.until_bound("ours")


class DeadWatches(KubeTest):
    def test_a_watch_that_goes_silent_is_replaced_within_a_minute(self):
        self.create(node("n"))
        proxy = self.proxy()
        self.start(via=proxy)
        self.settle()
        proxy.mute_watches()
        self.create(pod("late"))
        self.until_bound("late", timeout=60)
