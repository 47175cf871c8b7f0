"""The chart and the CRDs, against the API server alone."""

import json
from contextlib import closing
from itertools import product

from harness import kube_bin, output_of
from harness.case import KubeTest
from harness.cluster import CHART, HOME, render_chart
from harness.objects import COSCHEDULING_GROUP, GROUP, QUEUE, exactly, hypernode, matching, pod_group, queue

# Verbs, API group and resources, with `provisioningRequests` on.
CLUSTER_RIGHTS = [
    ("list watch", "", "nodes pods namespaces persistentvolumes persistentvolumeclaims"),
    ("list watch", "storage.k8s.io", "storageclasses csinodes csidrivers csistoragecapacities"),
    ("list watch", "scheduling.k8s.io", "priorityclasses podgroups workloads"),
    ("list watch", "policy", "poddisruptionbudgets"),
    ("list watch", "apps", "deployments replicasets statefulsets daemonsets"),
    ("list watch", "batch", "jobs cronjobs"),
    ("list watch patch", "jobset.x-k8s.io", "jobsets"),
    ("list watch", "leaderworkerset.x-k8s.io", "leaderworkersets"),
    ("list watch", "trainer.kubeflow.org", "trainjobs"),
    ("list watch", "kubeflow.org", "pytorchjobs tfjobs mpijobs"),
    ("list watch", "ray.io", "rayclusters rayjobs"),
    ("list watch", "batch.volcano.sh", "jobs"),
    ("list watch", "resource.k8s.io", "deviceclasses resourceslices devicetaintrules"),
    ("list watch patch create delete", "resource.k8s.io", "resourceclaims"),
    ("patch", "resource.k8s.io", "resourceclaims/status resourceclaims/binding"),
    ("list watch create delete", "autoscaling.x-k8s.io", "provisioningrequests"),
    ("create patch delete", "", "podtemplates"),
    ("patch", "batch", "jobs jobs/status"),
    ("patch", "scheduling.k8s.io", "podgroups/status"),
    ("list watch", "scheduling.volcano.sh", "podgroups queues"),
    ("list watch", "topology.volcano.sh", "hypernodes"),
    ("list watch", "scheduling.x-k8s.io", "podgroups"),
    ("create", "", "pods/binding pods/eviction events"),
    ("patch", "", "nodes pods/status persistentvolumes persistentvolumeclaims"),
    ("patch", "scheduling.volcano.sh", "podgroups queues/status"),
    ("patch", "scheduling.x-k8s.io", "podgroups/status"),
]


class Chart(KubeTest):
    def rights(self, token, namespace):
        with closing(self.cluster.client(token)) as client:
            review = client.call("POST", "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews",
                                 {"spec": {"namespace": namespace}})
        return {right for rule in review["status"]["resourceRules"] for right in product(
            rule["verbs"], rule["apiGroups"], rule["resources"], rule.get("resourceNames", ["*"]))}

    def accepted(self, *options):
        """The chart's objects by kind, as the API server would store them."""
        listed = self.cluster.kubectl("apply", "--server-side", "--force-conflicts", "--dry-run=server",
                                      "--warnings-as-errors", "-o", "json", "-f", "-", stdin=render_chart(*options))
        return {item["kind"]: item for item in json.loads(listed)["items"]}

    def test_it_passes_lint(self):
        output_of(kube_bin() / "helm", "lint", "--strict", CHART)

    def test_the_account_has_exactly_the_rights_that_posse_uses(self):
        self.api.call("POST", f"/api/v1/namespaces/{HOME}/serviceaccounts", {"metadata": {"name": "nobody"}})
        everyones = self.rights(self.cluster.token_of("nobody"), HOME)
        anywhere = {right for verbs, group, resources in CLUSTER_RIGHTS
                    for right in product(verbs.split(), [group], resources.split(), ["*"])}
        anywhere |= {(verb, "coordination.k8s.io", "leases", "volcano") for verb in ["list", "watch"]}
        kept = {(verb, "", "configmaps", "*" if verb == "create" else "posse-last-good-config")
                for verb in ["create", "get", "update"]}
        lease = {(verb, "coordination.k8s.io", "leases", "*" if verb == "create" else "posse")
                 for verb in ["create", "get", "list", "watch", "update"]}
        self.assertEqual(self.rights(self.cluster.token, "default") - everyones, anywhere)
        self.assertEqual(self.rights(self.cluster.token, HOME) - everyones, anywhere | lease | kept)

    def test_by_default_it_cannot_ask_for_nodes(self):
        rules = {resource: rule["verbs"] for rule in self.accepted()["ClusterRole"]["rules"]
                 for resource in rule["resources"]}
        self.assertEqual((rules["provisioningrequests"], rules.get("podtemplates")), (["list", "watch"], None))

    def test_the_default_is_two_unprivileged_replicas(self):
        self.assertEqual(self.accepted()["Deployment"]["spec"]["replicas"], 2)

    def test_the_service_monitor_scrapes_the_health_port_of_the_service(self):
        self.assertEqual([port["name"] for port in self.accepted()["Service"]["spec"]["ports"]], ["health"])
        self.assertNotIn("ServiceMonitor", render_chart())
        monitor = render_chart("--set=serviceMonitor.enabled=true,serviceMonitor.labels.release=prometheus",
                               "--show-only=templates/servicemonitor.yaml")
        self.assertRegex(monitor, r"(?s)\n    release: prometheus\n.*port: health\n +path: /metrics")

    def test_the_configuration_reaches_the_config_map_unchanged(self):
        file = self.cluster.plane.dir / "values.json"
        for config in ["", 'actions = ["allocate"]', '# A comment\n\n[topology]\n  levels = ["ib"]\n']:
            with self.subTest(config):
                file.write_text(json.dumps({"config": config}))
                self.assertEqual(self.accepted(f"--values={file}")["ConfigMap"]["data"], {"posse.toml": config})

    def test_it_can_take_volcanos_name_and_config_map(self):
        objects = self.accepted("--set=schedulerNames={volcano,posse},existingConfigMap.name=theirs")
        self.assertNotIn("ConfigMap", objects)
        pod = objects["Deployment"]["spec"]["template"]["spec"]
        self.assertEqual(pod["volumes"][0]["configMap"]["name"], "theirs")
        self.assertLessEqual({"--scheduler-name=volcano", "--scheduler-name=posse", "--lease-name=volcano",
                              "--config=/etc/posse/volcano-scheduler.conf"}, set(pod["containers"][0]["args"]))
        self.assertEqual(objects["Role"]["rules"][1]["resourceNames"], ["volcano"])


class Definitions(KubeTest):
    def test_they_take_volcanos_quantities_and_fill_in_its_defaults(self):
        self.create(pod_group("g", 1, minResources={"cpu": 2, "memory": "1.5Gi", "count/pods": "1e3"},
                              networkTopology={"highestTierAllowed": 1}), queue("q"))
        spec = self.get(GROUP, "g")["spec"]
        self.assertEqual((spec["queue"], spec["networkTopology"]["mode"]), ("default", "hard"))
        self.assertEqual(self.get(QUEUE, "q")["spec"]["weight"], 1)

    def test_they_refuse_what_is_malformed(self):
        for item in [
            pod_group("negative", -1),
            pod_group("no-quantity", 1, minResources={"cpu": "lots"}),
            pod_group("two-limits", 1, networkTopology={"highestTierAllowed": 1, "highestTierName": "ib"}),
            queue("weightless", weight=0),
            hypernode("two-selectors", 1, exactly("a")[0] | matching("a")),
            COSCHEDULING_GROUP.new("empty", spec={"minMember": 0}),
        ]:
            with self.subTest(item["metadata"]["name"]), self.assertRaisesRegex(Exception, "HTTP 422"):
                self.create(item)
