"""Claims and volumes. The tests play the volume controller and the provisioner."""

from harness.case import KubeTest
from harness.objects import CLAIM, HOSTNAME, POD, STORAGE_CLASS, VOLUME, node, nodes, pod, pod_group

SELECTED_NODE = "volume.kubernetes.io/selected-node"


def storage_class(provisioner, mode="WaitForFirstConsumer"):
    return STORAGE_CLASS.new("disks", provisioner=provisioner, volumeBindingMode=mode)


def claim(name):
    return CLAIM.new(name, spec={"storageClassName": "disks", "accessModes": ["ReadWriteOnce"],
                                 "resources": {"requests": {"storage": "10Gi"}}})


def mounting(name):
    return [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]


class Volumes(KubeTest):
    def add_volume(self, name, where, size="10Gi"):
        term = {"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [where]}]}
        self.create(VOLUME.new(name, spec={
            "storageClassName": "disks", "accessModes": ["ReadWriteOnce"], "capacity": {"storage": size},
            "local": {"path": "/data"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}))
        self.set_status(VOLUME, name, phase="Available")

    def bind_claim(self, name, volume):
        reference = {"namespace": self.namespace, "name": name, "uid": self.get(CLAIM, name)["metadata"]["uid"]}
        self.patch(VOLUME, volume, spec={"claimRef": reference})
        self.set_status(VOLUME, volume, phase="Bound")
        self.patch(CLAIM, name, spec={"volumeName": volume},
                   metadata={"annotations": {"pv.kubernetes.io/bind-completed": "yes"}})
        self.set_status(CLAIM, name, phase="Bound")

    def provision(self, name, where):
        self.add_volume(f"for-{name}", where)
        self.bind_claim(name, f"for-{name}")

    def until_selected(self, name):
        return self.until(f"{name} to get a node",
                          lambda: self.get(CLAIM, name)["metadata"].get("annotations", {}).get(SELECTED_NODE))

    def test_a_pod_waits_for_its_claim_and_then_goes_to_its_volume(self):
        self.create(nodes("n", 4), storage_class("example.com/disks", "Immediate"),
                    pod("missing", volumes=mounting("absent")), claim("scratch"),
                    pod("unbound", volumes=mounting("scratch")))
        self.start()
        self.assertEqual(self.until_waiting("missing", "absent")["reason"], "Waiting")
        self.assertEqual(self.until_waiting("unbound", "scratch")["reason"], "Waiting")
        self.provision("scratch", "n-2")
        self.assertEqual(self.until_bound("unbound"), {"unbound": "n-2"})
        self.assertEqual(self.bound("missing"), {})

    def test_a_node_on_which_provisioning_failed_is_tried_last(self):
        self.create(nodes("n", 2), storage_class("example.com/disks"), claim("data"),
                    pod("db", cpu="1", volumes=mounting("data")))
        self.start()
        tried = []
        for _ in range(3):
            tried.append(self.until_selected("data"))
            self.patch(CLAIM, "data", metadata={"annotations": {SELECTED_NODE: None}})
        self.assertNotEqual(tried[0], tried[1])

    def test_no_pod_of_a_gang_is_bound_until_every_claim_is_provisioned(self):
        self.create(nodes("n", 3), storage_class("example.com/disks"), claim("data-0"), claim("data-1"),
                    pod_group("train", 3), pod("train-diskless", cpu="1", group="train"),
                    pod("train-0", gpu=8, group="train", volumes=mounting("data-0")),
                    pod("train-1", gpu=8, group="train", volumes=mounting("data-1")))
        self.start()
        selected = [self.until_selected("data-0"), self.until_selected("data-1")]
        self.provision("data-0", selected[0])
        self.settle()
        self.assertEqual(self.bound("train"), {})
        self.provision("data-1", selected[1])
        placement = self.until_bound("train", 3)
        self.assertEqual([placement["train-0"], placement["train-1"]], selected)

    def test_a_claim_gets_an_existing_volume_that_is_large_enough(self):
        self.create(node("small"), node("large"), node("diskless"), storage_class("kubernetes.io/no-provisioner"),
                    claim("data"), pod("train", gpu=1, volumes=mounting("data")))
        self.add_volume("small", "small", "1Gi")
        self.add_volume("large", "large", "20Gi")
        self.start()
        reference = self.until("the volume to be claimed", lambda: self.get(VOLUME, "large")["spec"].get("claimRef"))
        self.assertEqual((reference["namespace"], reference["name"], reference["uid"]),
                         (self.namespace, "data", self.get(CLAIM, "data")["metadata"]["uid"]))
        self.settle()
        self.assertEqual(self.bound("train"), {})
        self.bind_claim("data", "large")
        self.assertEqual(self.until_bound("train"), {"train": "large"})
        self.assertNotIn("claimRef", self.get(VOLUME, "small")["spec"])

    def test_a_node_that_fills_while_a_volume_is_made_is_not_overfilled(self):
        self.create(node("only"), storage_class("example.com/disks"), claim("data"),
                    pod("late", gpu=8, volumes=mounting("data")))
        self.start()
        self.until_selected("data")
        self.create(pod("intruder", gpu=8, nodeName="only", schedulerName="other"))
        self.provision("data", "only")
        self.until_waiting("late", "insufficient")
        self.delete(POD, "intruder")
        self.until_bound("late")
