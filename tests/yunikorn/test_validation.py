"""A queues.yaml that YuniKorn rejects is rejected, with the place and the cause."""

import json

from harness import YunikornTest, config, leaf


def rule(**fields):
    queues = leaf("a"), leaf("team", parent=True), leaf("implied", queues=[leaf("x")]), leaf("Big")
    return config(*queues, placementrules=[fields])


def filtered(**fields):
    return rule(name="provided", filter=fields)


def limited(*limits, **fields):
    return config(leaf("a", limits=list(limits), **fields))


def nested(above, below):
    return config(leaf("a", queues=[leaf("b", queues=[leaf("c", **below)])], **above))


def amounts(**resources):
    return {"resources": {key: {"vcore": amount} for key, amount in resources.items()}}


def cores(amount, **names):
    return {"maxresources": {"vcore": amount}, **names}


def apps(count, **names):
    return {"maxapplications": count, **names}


def fixed(value, **fields):
    return {"name": "fixed", "value": value, **fields}


ANN, ALL, LAB = {"users": ["ann"]}, {"users": ["*"]}, {"groups": ["lab"]}

REJECTED = [
    (filtered(type="deny", users=["u1,u2"]), "placementrules[0].filter.users: the user `u1,u2`"),
    (filtered(type="deny", groups=["g1 g2"]), "filter.groups: the group `g1 g2`"),
    (filtered(type="Deny", users=["u1"]), "filter.type: unknown filter type `Deny`"),
    (filtered(users=["a**"]), "Go's syntax does not have `a**`"),
    (filtered(users=["(?x)a"]), "Go's syntax does not have `(?x)`"),
    (filtered(users=["a{1001}"]), "Go's syntax does not have `a{1001}`"),
    (rule(**fixed("root.a", parent=fixed("team", filter=ANN))), "placementrules[0].value: `root.a` starts with `root`"),
    (rule(**fixed("roots", create=True)), "write `root.roots`"),
    (rule(**fixed("a b", create=True)), "placementrules[0].value: the queue name `a b`"),
    (rule(**fixed("missing")), "placementrules[0]: the file has no queue root.missing"),
    (rule(**fixed("big")), "no queue root.big in small letters"),
    (rule(**fixed("team")), "root.team, which is not a leaf"),
    (rule(**fixed("a.x", create=True)), "root.a, which is a leaf"),
    (rule(name="user", create=True, parent=fixed("implied")), "root.implied, which needs `parent: true`"),
    (limited(cores(0, **apps(1, **ANN))), "queue root.a: limits[0].maxresources: at least one amount"),
    (limited(cores(1, groups=["*"]), cores(1, **LAB)), "limits[0].groups: `*` stands for all other groups"),
    (limited(cores(1, groups=["g", "*", "lab"])), "limits[0].groups: `lab` comes after `*`"),
    (limited(cores(1, **ALL), cores(1, **ANN)), "limits[1].users: `ann` comes after `*`"),
    (limited(cores(1, **ANN), cores(2, **ANN)), "limits[1].users: `ann` has a limit in this queue already"),
    (limited(cores(1, users=["u1,u2"])), "limits[0].users: the user `u1,u2`"),
    (limited(cores(1, groups=["a@b"])), "limits[0].groups: the group `a@b`"),
    (limited(cores(2, **ANN), **amounts(max=1)), "maxresources: 2 vcore is above the queue's max, which is 1"),
    (limited(apps(2, **ANN), maxapplications=1), "limits[0].maxapplications: 2 is above the queue's 1"),
    (nested({"limits": [cores(1, **ANN)]}, {"limits": [cores(2, **ANN)]}), "the limit for `ann` in root.a,"),
    (nested({"limits": [cores(1, **ALL)]}, {"limits": [cores(2, **ANN)]}), "the limit for `*` in root.a,"),
    (nested({"limits": [apps(1, **LAB)]}, {"limits": [cores(2, **LAB)]}), "root.a.b.c: limits.groups: for `lab`"),
    (nested(amounts(max=1), amounts(max=2)), "root.a.b.c: resources.max: 2 vcore is above the max of root.a"),
    (nested(amounts(guaranteed=1), amounts(guaranteed=2)), "root.a: of its children's guarantees together, 2 vcore"),
    (config(leaf("a", queues=[leaf(name, **amounts(guaranteed=2)) for name in "bc"], **amounts(max=3))),
     "4 vcore is above the max of root.a"),
    (nested({"maxapplications": 2}, {}), "root.a.b: maxapplications: expected from 1 to 2"),
    (config(leaf("a", **amounts(max=0, guaranteed=1))), "resources.guaranteed: 1 vcore is above its max, which is 0"),
    (config(leaf("a", **amounts(max="0.5"))), "resources.max.vcore: `0.5` is not a whole number"),
    (config(leaf("a", resources={"max": {"memory": "1000m"}})), "max.memory: only vcore has fractions"),
    (config(leaf("a", submitacl="u1 g1 ")), "queue root.a: submitacl: expected users, one space and groups"),
    (config(leaf("a"), nodesortpolicy={"type": "BinPacking"}), "nodesortpolicy.type: unknown policy"),
    (config(leaf("a"), usergroupresolver={"kind": "os"}), "unknown field `kind`"),
    (json.dumps({"partitions": [{"queues": [{"name": "root", **amounts(max=0)}]}]}), "queue root: resources:"),
]

ACCEPTED = [
    filtered(type="deny", users=["u1", "u2"], groups=["^lab-[a-z]+$"]),
    rule(**fixed("x", parent=fixed("root.implied"))),
    rule(name="user", create=True, parent=fixed("new", create=True)),
    limited(cores(1, **LAB), cores(1, groups=["*"]), cores(1, **ANN), cores(1, **ALL)),
    limited({"maxresources": {"vcore": 1, "gpu": 0}, **ANN}),
    nested({"limits": [cores(3, **ANN), cores(1, **ALL)]}, {"limits": [cores(2, **ANN)]}),
    nested(amounts(max=2, guaranteed=2), amounts(max=2, guaranteed="2000m")),
    config(leaf("a", resources={"max": {"memory": "4 Gi"}})),
]


class Validation(YunikornTest):
    def test_what_yunikorn_rejects(self):
        self.launch()
        for queues, expected in REJECTED:
            with self.subTest(expected):
                self.assertIn(expected, self.refused("INVALID_ARGUMENT", lambda text=queues: self.register(text)))

    def test_what_it_accepts(self):
        self.launch()
        self.open("Node")
        for queues in ACCEPTED:
            with self.subTest(queues):
                self.register(queues)
                self.add_node("n", 1)
