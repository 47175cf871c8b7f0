"""Gangs stay inside domains, which come from node labels or from HyperNodes."""

from harness.case import KubeTest
from harness.objects import (
    IB_LEVEL,
    ONE_IB,
    PREFERRED_TOPOLOGY,
    exactly,
    gang,
    hypernode,
    ib_nodes,
    matching,
    node,
    nodes,
    pod,
    pod_group,
)


def hard(tier):
    return {"networkTopology": {"mode": "hard", "highestTierAllowed": tier}}


class GroupAfterAllFilters(KubeTest):
    """Every InfiniBand cluster has four nodes, but a taint, a selector and a running pod each spoil one."""

    def assert_lands_in_d(self, config, group):
        def h100(ib):
            return {"ib": ib, "model": "h100"}

        self.create(
            nodes("a", 3, labels=h100("a")),
            node("a-tainted", labels=h100("a"), taints=[{"key": "repair", "effect": "NoSchedule"}]),
            nodes("b", 3, labels=h100("b")), node("b-old", labels={"ib": "b", "model": "a100"}),
            nodes("c", 4, labels=h100("c")), nodes("d", 4, labels=h100("d")),
            pod("notebook", gpu=1, nodeSelector={"ib": "c"}))
        self.start(config)
        self.until_bound("notebook")
        self.create(gang("train", 4, group, gpu=8, nodeSelector={"model": "h100"}))
        self.assertEqual(self.domains(self.until_bound("train", 4)), {"d"})
        # Nine such nodes are still free, but no four together.
        self.create(gang("late", 4, group, gpu=8, nodeSelector={"model": "h100"}))
        self.until_waiting("late-0")
        self.settle()
        self.assertEqual(self.bound("late"), {})

    def test_with_labels(self):
        self.assert_lands_in_d(IB_LEVEL, ONE_IB)

    def test_with_hypernodes(self):
        self.create(
            hypernode("a", 1, matching("^a-")),
            hypernode("b", 1, {"labelMatch": {"matchLabels": {"ib": "b"}}}),
            hypernode("c", 1, matching("^c-[0-3]$")),
            hypernode("d", 1, *exactly("d-0", "d-1"), matching("^d-[23]$")),
            hypernode("spine", 2, *exactly("a", "b", "c", "d")))
        self.assert_lands_in_d("", hard(1))


class Topology(KubeTest):
    def test_a_preferred_level_is_kept_where_it_can_be(self):
        preferred = {"annotations": {PREFERRED_TOPOLOGY: "ib"}}
        self.create(ib_nodes(a=2, b=3, c=1), gang("first", 3, preferred, gpu=8))
        self.start(IB_LEVEL)
        self.assertEqual(self.domains(self.until_bound("first", 3)), {"b"})
        self.create(gang("second", 3, preferred, gpu=8))
        self.assertEqual(self.domains(self.until_bound("second", 3)), {"a", "c"})

    def test_a_tier_may_be_named_and_a_soft_limit_gives_way(self):
        self.create(ib_nodes(a=2, b=2), [hypernode(ib, 1, matching(f"^{ib}-"), tierName="leaf") for ib in "ab"],
                    gang("hard", 3, {"networkTopology": {"highestTierName": "leaf"}}, gpu=8))
        self.start()
        self.until_waiting("hard-0")
        self.create(gang("soft", 3, {"networkTopology": {"mode": "soft", "highestTierName": "leaf"}}, gpu=8))
        self.until_bound("soft", 3)
        self.assertEqual(self.bound("hard"), {})

    def test_each_subgroup_gets_a_domain_inside_the_gangs(self):
        # `tight` has four nodes, but not two pairs.
        self.create(ib_nodes(a=1, b=3, c=3, d=3), [hypernode(ib, 1, matching(f"^{ib}-")) for ib in "abcd"],
                    hypernode("tight", 2, *exactly("a", "b")), hypernode("wide", 2, *exactly("c", "d")))
        policy = {"name": "pairs", "labelSelector": {"matchLabels": {"app": "train"}}, "matchLabelKeys": ["part"],
                  "subGroupSize": 2, "minSubGroups": 2, **hard(1)}
        self.create(pod_group("train", 4, subGroupPolicy=[policy], **hard(2)), [
            pod(f"train-{part}-{index}", gpu=8, group="train", labels={"app": "train", "part": part})
            for index in range(2) for part in "xy"])
        self.start()
        self.until_bound("train", 4)
        self.assertCountEqual([self.domains(self.bound(f"train-{part}")) for part in "xy"], [{"c"}, {"d"}])
