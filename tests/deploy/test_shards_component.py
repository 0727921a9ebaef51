"""The component `shards`, under Kubernetes' own scheduler and controllers. The test plays the kubelets."""

import ssl
import time

import httpx
import pytest

from tests.api.support import TOKEN
from tests.deploy.kubernetes import ORDINAL, example_with, one
from tests.deploy.support import CHECKOUT
from tests.support.pipeline import wait_until

PODS = "/api/v1/namespaces/sketchcf/pods"
WORKERS = "/apis/apps/v1/namespaces/sketchcf/statefulsets/sketchcf"
BUDGET = "/apis/policy/v1/namespaces/sketchcf/poddisruptionbudgets/sketchcf"


class Cluster:
    def __init__(self, http):
        self.http = http

    def get(self, path):
        return self.http.get(path).raise_for_status().json()

    def patch(self, path, **change):
        headers = {"content-type": "application/merge-patch+json"}
        self.http.patch(path, json=change, headers=headers).raise_for_status()

    def add_node(self, name):
        room = {"cpu": "64", "memory": "256Gi", "pods": "100"}
        metadata = {"name": name, "labels": {"kubernetes.io/hostname": name}}
        node = {"metadata": metadata, "status": {"capacity": room, "allocatable": room}}
        self.http.post("/api/v1/nodes", json=node).raise_for_status()
        self.patch(f"/api/v1/nodes/{name}", spec={"taints": None})

    def pods(self):
        return {int(it["metadata"]["labels"][ORDINAL]): it for it in self.get(PODS)["items"]}

    def stopping(self):
        return [ordinal for ordinal, it in self.pods().items() if "deletionTimestamp" in it["metadata"]]

    def node_of(self, ordinal):
        return self.pods().get(ordinal, {"spec": {}})["spec"].get("nodeName")

    def set_ready(self, ordinal, ready=True):
        wait_until(lambda: self.node_of(ordinal), f"a node for pod {ordinal}", 30)
        # Long ago, so that minReadySeconds has passed.
        condition = {"type": "Ready", "status": str(ready), "lastTransitionTime": "2020-01-01T00:00:00Z"}
        self.patch(
            f"{PODS}/sketchcf-{ordinal}/status", status={"phase": "Running", "conditions": [condition]}
        )

    def wait_for_budget(self, healthy):
        wait_until(lambda: self.get(BUDGET)["status"]["currentHealthy"] == healthy, "the budget", 30)

    def evict(self, ordinal):
        """What a drain asks for. Returns whether it is granted."""
        name = f"sketchcf-{ordinal}"
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        return {201: True, 429: False}[self.http.post(f"{PODS}/{name}/eviction", json=eviction).status_code]

    def finish_stopping(self, ordinal):
        self.http.delete(f"{PODS}/sketchcf-{ordinal}", params={"gracePeriodSeconds": 0}).raise_for_status()


@pytest.fixture
def cluster(kubernetes):
    trust = ssl.create_default_context(cafile=kubernetes.authority)
    headers = {"authorization": f"Bearer {TOKEN}"}
    controllers = "--controllers=statefulset,disruption", f"--flex-volume-plugin-dir={kubernetes.folder}"
    with (
        kubernetes.running("kube-scheduler"),
        kubernetes.running("kube-controller-manager", *controllers),
        httpx.Client(base_url=kubernetes.url, headers=headers, verify=trust, trust_env=False) as http,
    ):
        yield Cluster(http)


def test_replicas_keep_apart_and_no_drain_or_update_stops_a_shards_last_one(kubernetes, cluster, tmp_path):
    objects = example_with(tmp_path, "kafka-ca", "shards")
    checked = kubernetes.kubectl("apply --validate=strict --dry-run=server -f -", *objects)
    assert checked.returncode == 0, checked.stderr
    # Nothing here provides volumes.
    workers = one(objects, "StatefulSet")["spec"]
    del workers["volumeClaimTemplates"]
    workers["template"]["spec"]["volumes"].append({"name": "state", "emptyDir": {}})
    for name in "abc":
        cluster.add_node(name)
    assert kubernetes.kubectl("apply -f -", *objects).returncode == 0

    for ordinal in range(3):
        cluster.set_ready(ordinal)
    wait_until(lambda: "anti-affinity" in str(cluster.pods().get(3, {}).get("status")), "a refusal", 30)
    cluster.add_node("d")
    cluster.set_ready(3)
    assert {cluster.node_of(it) for it in range(4)} == set("abcd")

    # A drain takes pod 1. Until it is ready again, neither a drain nor an update may take pod 3.
    cluster.wait_for_budget(4)
    assert cluster.evict(1) and not cluster.evict(3)
    cluster.finish_stopping(1)
    cluster.set_ready(1, False)
    cluster.patch(WORKERS, spec={"template": {"metadata": {"annotations": {"release": "next"}}}})
    wait_until(lambda: cluster.get(WORKERS)["status"]["observedGeneration"] == 2, "the controller", 30)
    time.sleep(0.3)
    assert not cluster.evict(3) and not cluster.stopping()

    cluster.set_ready(1)
    for ordinal in 3, 2, 1, 0:
        assert wait_until(cluster.stopping, "the update", 30) == [ordinal]
        cluster.wait_for_budget(3)
        assert not cluster.evict((ordinal + 2) % 4)
        cluster.finish_stopping(ordinal)
        cluster.set_ready(ordinal, False)
        assert not cluster.stopping()
        cluster.set_ready(ordinal)
    assert {it["metadata"]["annotations"]["release"] for it in cluster.pods().values()} == {"next"}


@pytest.mark.parametrize(
    ("components", "cause"),
    [(["shards", "autoscaling"], "/spec/podManagementPolicy"), (["autoscaling", "shards"], "replicas")],
)
def test_shards_do_not_build_with_autoscaling(components, cause, tmp_path):
    with pytest.raises(AssertionError, match=cause):
        example_with(tmp_path, *components)


def test_the_documented_way_to_other_numbers(tmp_path):
    section = (CHECKOUT / "docs/deploy.md").read_text().partition("\n## Shards\n")[2]
    settings = section.partition("```yaml\n")[2].partition("```")[0]
    objects = example_with(tmp_path, example=f"resources: [../base]\n{settings}")
    assert one(objects, "ConfigMap")["data"]["SKETCHCF_SHARDS"] == "4"
    assert one(objects, "StatefulSet")["spec"]["replicas"] == 8
