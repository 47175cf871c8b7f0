"""Workloads and filters, on dumps. These need no cluster, so they also cover APIs that the tests' one does not serve."""

import json
import tempfile
import unittest
from pathlib import Path

from harness import POSSE, output_of
from harness.manifests import GROUP_NAME, gang, job, manifest, node, nodes, pod, pod_group, pods, replicated, template
from harness.operators import owned

UPSTREAM = "scheduling.k8s.io"


def replay(*items):
    with tempfile.TemporaryDirectory() as folder:
        dump, config = Path(folder, "dump.json"), Path(folder, "posse.toml")
        dump.write_text(json.dumps({"kind": "List", "items": items}))
        config.write_text('topology.levels = ["ib"]')
        return json.loads(output_of(POSSE, "replay", "kube", dump, "--config", config, "--output", "json"))


def with_uid(item, uid="1"):
    item["metadata"]["uid"] = uid
    return item


def with_claims(count, app="db"):
    """Pods that each have a claim of their name."""
    names = [f"{app}-{at}" for at in range(count)]
    volumes = {name: [{"name": "data", "persistentVolumeClaim": {"claimName": name}}] for name in names}
    return [pod(template(app, gpus=0, volumes=volumes[name]), name) for name in names]


def claim(name, size="1Gi", keys=None, **spec):
    return manifest(
        "v1", "PersistentVolumeClaim", name, keys, spec={"resources": {"requests": {"storage": size}}, **spec}
    )


DISKS = manifest(
    "storage.k8s.io/v1", "StorageClass", "disks", provisioner="disks.test", volumeBindingMode="WaitForFirstConsumer"
)


class Replayed(unittest.TestCase):
    def assert_waits(self, result, count, saying):
        self.assertEqual((result["bound"], len(result["waiting"])), ([], count), result)
        self.assertIn(saying, result["waiting"][0]["reason"])

    def gangs(self, result):
        return sorted({each["gang"] for each in result["bound"] + result["waiting"]})


class Gangs(Replayed):
    def test_upstreams_pod_group_in_each_version(self):
        members = pods(3, template("w", schedulingGroup={"podGroupName": "g"}))
        for version in ("v1alpha2", "v1alpha3", "v1beta1"):

            def group(version=version, **spec):
                return manifest(f"{UPSTREAM}/{version}", "PodGroup", "g", spec=spec)

            whole = {"schedulingPolicy": {"gang": {"minCount": 3}}}
            self.assert_waits(replay(*nodes(a=2), group(**whole), *members), 3, "2 of 3")
            close = group(**whole, schedulingConstraints={"topology": [{"key": "ib"}]})
            self.assert_waits(replay(*nodes(a=2, b=2), close, *members), 3, "nearest ib domain")
            self.assertEqual(len(replay(*nodes(a=2), group(schedulingPolicy={"basic": {}}), *members)["bound"]), 2)
        self.assert_waits(replay(*nodes(a=3), *members), 3, "does not exist")

    def test_upstreams_workload_has_a_gang_for_each_replica(self):
        workload = manifest(
            f"{UPSTREAM}/v1alpha1",
            "Workload",
            "w",
            spec={"podGroups": [{"name": "g", "policy": {"gang": {"minCount": 2}}}]},
        )
        members = [
            each
            for key in "xy"
            for each in pods(2, template(key, workloadRef={"name": "w", "podGroup": "g", "podGroupReplicaKey": key}))
        ]
        result = replay(*nodes(a=3), workload, *members)
        self.assertEqual(
            (len(result["bound"]), self.gangs(result)), (2, ["workload/default/w/g/x", "workload/default/w/g/y"])
        )

    def test_kueues_pod_group(self):
        shape = template(
            "w", {"kueue.x-k8s.io/pod-group-total-count": "3"}, labels={"kueue.x-k8s.io/pod-group-name": "g"}
        )
        self.assert_waits(replay(*nodes(a=2), *pods(3, shape)), 3, "2 of 3")

    def test_a_replica_is_alone_unless_its_owner_has_a_minimum_or_a_topology(self):
        for keys, gangs in [({}, 2), (gang(1), 2), (gang(2), 1), ({"posse.dev/required-topology": "ib"}, 1)]:
            owner = with_uid(replicated("ReplicaSet", 2, template("w"), keys))
            result = replay(*nodes(a=2), owner, *(owned(each, owner) for each in pods(2, template("w"))))
            self.assertEqual((len(result["bound"]), len(self.gangs(result))), (2, gangs), keys)

    def test_each_job_of_a_cron_job_is_a_gang(self):
        cron = with_uid(manifest("batch/v1", "CronJob", "nightly", gang("all"), spec={"suspend": True}))
        jobs = [owned(with_uid(job(2, template(name)), name), cron) for name in "xy"]
        members = [owned(each, owner) for owner in jobs for each in pods(2, template(owner["metadata"]["name"]))]
        result = replay(*nodes(a=3), cron, *jobs, *members)
        self.assertEqual(
            (len(result["bound"]), self.gangs(result)), (2, ["cronjob/default/nightly/x", "cronjob/default/nightly/y"])
        )

    def test_a_wave_starts_together_under_an_owner_that_posse_does_not_read(self):
        top = with_uid(manifest("example.com/v1", "Pipeline", "top"))
        owner = owned(with_uid(job(3, template("w"), gang(3), completions=6), "2"), top)
        members = [owned(each, owner) for each in pods(6, template("w"))]
        done = [
            each | {"spec": each["spec"] | {"nodeName": "a0"}, "status": {"phase": "Succeeded"}} for each in members[:3]
        ]
        self.assert_waits(replay(*nodes(a=2), owner, *done, *members[3:]), 3, "2 of 3")

    def test_a_minimum_above_the_parallelism_names_the_field(self):
        owner = with_uid(job(2, template("w"), gang(4), completions=8))
        self.assert_waits(
            replay(*nodes(a=4), owner, *(owned(each, owner) for each in pods(2, template("w")))), 2, "spec.parallelism"
        )

    def test_a_minimum_with_nothing_to_belong_to_is_refused(self):
        self.assert_waits(replay(*nodes(a=2), *pods(2, template("w", gang(2)))), 2, "needs an owner or a PodGroup")

    def test_an_essential_pod_is_part_of_the_minimum(self):
        member = {GROUP_NAME: "g"}
        head = pod(template("head", member | {"posse.dev/essential": "true"}, gpus=16))
        self.assert_waits(replay(*nodes(a=2), pod_group("g", 1), head, pod(template("w", member))), 2, "essential")


class Hints(Replayed):
    def test_a_resource_without_its_domain_is_told_its_full_name(self):
        plain = pod(template("w", gpus=0))
        plain["spec"]["containers"][0]["resources"] = {"limits": {"gpu": "1"}}
        self.assert_waits(replay(node("n"), plain), 1, "did you mean `nvidia.com/gpu`?")


class Topology(Replayed):
    def test_a_highest_tier_alone_is_hard(self):
        members = pods(3, template("w", {GROUP_NAME: "g", "volcano.sh/network-topology-highest-tier": "1"}))
        self.assert_waits(replay(*nodes(a=2, b=2), pod_group("g", 3), *members), 3, "nearest ib domain")

    def test_a_misspelt_tier_waits(self):
        typo = {"networkTopology": {"mode": "hard", "highestTierName": "id"}}
        for spec in (typo, {"subGroupPolicy": [{"name": "s", "subGroupSize": 1, **typo}]}):
            self.assert_waits(
                replay(*nodes(a=1), pod_group("g", 1, **spec), pod(template("w", {GROUP_NAME: "g"}))), 1, "`id`"
            )


class Filters(Replayed):
    def test_a_node_takes_no_more_volumes_than_it_can_attach(self):
        limit = manifest(
            "storage.k8s.io/v1",
            "CSINode",
            "n",
            spec={"drivers": [{"name": "disks.test", "allocatable": {"count": 25}}]},
        )
        claims = [claim(f"db-{at}", storageClassName="disks") for at in range(30)]
        members = with_claims(30)
        members[0]["spec"] |= {"schedulerName": "another", "nodeName": "n"}
        result = replay(node("n"), limit, DISKS, *claims, *members)
        self.assertEqual((len(result["bound"]), len(result["waiting"])), (24, 5))
        self.assertIn("attach limit", result["waiting"][0]["reason"])

    def test_a_volume_is_made_only_where_its_driver_has_room(self):
        driver = manifest("storage.k8s.io/v1", "CSIDriver", "disks.test", spec={"storageCapacity": True})
        rooms = [
            manifest(
                "storage.k8s.io/v1",
                "CSIStorageCapacity",
                ib,
                storageClassName="disks",
                capacity=size,
                nodeTopology={"matchLabels": {"ib": ib}},
            )
            for ib, size in (("a", "5Gi"), ("b", "50Gi"))
        ]
        cluster = [*nodes(a=1, b=1, c=1), DISKS, driver, *rooms, *with_claims(1)]
        self.assertEqual(replay(*cluster, claim("db-0", "10Gi", storageClassName="disks"))["bound"][0]["node"], "b0")
        self.assert_waits(replay(*cluster, claim("db-0", "100Gi", storageClassName="disks")), 1, "no volume")

    def test_the_old_annotation_names_a_claims_class(self):
        old = claim("db-0", keys={"volume.beta.kubernetes.io/storage-class": "disks"})
        self.assertEqual(len(replay(node("n"), DISKS, old, *with_claims(1))["bound"]), 1)

    def test_a_limit_of_the_pod_is_its_request(self):
        self.assert_waits(replay(node("n"), pod(template("w", resources={"limits": {"memory": "1Ti"}}))), 1, "memory")

    def test_a_part_of_a_gpu_that_another_scheduler_would_assign_waits(self):
        virtual = pod(template("w", gpus=0))
        virtual["spec"]["containers"][0]["resources"] = {"limits": {"volcano.sh/vgpu-number": "1"}}
        host = node("n")
        host["status"]["allocatable"] |= {"volcano.sh/vgpu-number": "10"}
        self.assert_waits(replay(host, virtual), 1, "volcano.sh/vgpu-number")
        self.assert_waits(replay(host, pod(template("w", {"gpu-fraction": "0.5"}, gpus=0))), 1, "gpu-fraction")
