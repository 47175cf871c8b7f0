"""A cluster that does not serve DRA, and has none of the CRDs until they are installed under a running posse."""

from harness.case import KubeTest
from harness.cluster import cluster_without_crds
from harness.objects import gang, nodes, pod, queue


class WithoutCrds(KubeTest):
    @classmethod
    def setUpClass(cls):
        cls.bare = cls.enterClassContext(cluster_without_crds("--runtime-config=resource.k8s.io/v1=false"))

    def open_cluster(self):
        return self.bare

    def test_plain_pods_are_bound_and_later_crds_are_picked_up(self):
        self.create(nodes("n", 3), pod("plain", gpu=8),
                    pod("dra", resourceClaims=[{"name": "gpu", "resourceClaimName": "device"}]))
        self.start()
        self.until_bound("plain")
        self.until_waiting("dra", "ResourceClaim")
        self.cluster.install_crds()
        self.create(queue("team"), gang("train", 2, {"queue": "team"}, gpu=8))
        self.until_bound("train", 2)
        self.until_phase("train", "Running")
