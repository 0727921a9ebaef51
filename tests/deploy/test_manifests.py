"""The Kubernetes and Compose files, and the image's recipe, as far as they run without a container engine."""

import json
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import click
import httpx
import pytest

from scripts.broker import free_ports
from stream.api.client import RemoteQueries
from stream.cli import sketchcf
from tests.api.support import TOKEN, rating_events, with_token
from tests.deploy.kubernetes import ORDINAL, example_with, one
from tests.deploy.support import CHECKOUT, DEPLOY, output_of, tool
from tests.support.broker import skip_outside_ci
from tests.support.pipeline import Pipeline, WorkerProcess

SEARCH_PATHS = {"PATH": f"{Path(sys.executable).parent}:{os.defpath}", "PYTHONPATH": CHECKOUT}


def test_a_restricted_namespace_accepts_the_manifests(kubernetes, tmp_path):
    objects = example_with(tmp_path, "kafka-ca", "autoscaling")
    assert one(objects, "HorizontalPodAutoscaler")
    # No controller runs, so make the pod as the StatefulSet's would.
    template = one(objects, "StatefulSet")["spec"]["template"]
    volumes = [
        *template["spec"]["volumes"],
        {"name": "state", "persistentVolumeClaim": {"claimName": "state"}},
    ]
    spec = {**template["spec"], "volumes": volumes}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "sketchcf-0"}, "spec": spec}
    applied = kubernetes.kubectl("apply --validate=strict -f -", *objects, pod)
    assert applied.returncode == 0, applied.stderr
    for service in (it for it in objects if it["kind"] == "Service"):
        assert service["spec"]["selector"] == template["metadata"]["labels"]

    as_root = {**pod, "metadata": {"name": "as-root"}, "spec": {**spec, "securityContext": {"runAsUser": 0}}}
    assert "violates PodSecurity" in kubernetes.kubectl("apply -f -", as_root).stderr


def as_user(number):
    """A command prefix. The one privilege kept is to read, because Python may be in root's home."""
    if os.geteuid():
        return []
    identity = [f"--reuid={number}", f"--regid={number}", "--clear-groups"]
    return [tool("setpriv"), *identity, "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]


@pytest.fixture(scope="module")
def image():
    """The folder with the entry point, after its precompiling."""
    if sys.platform != "linux":
        skip_outside_ci("The image's entry point needs Linux.")
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch).chmod(0o755)
        folder = shutil.copytree(DEPLOY / "image", Path(scratch) / "image")
        output_of(folder / "entrypoint.sh", "precompile", env=SEARCH_PATHS)
        yield folder


def start_pod(image, objects, ordinal, pipeline):
    """A pod has a network and volumes of its own. Here: loopback, free ports and folders."""
    pod = one(objects, "StatefulSet")["spec"]["template"]["spec"]
    (container,), user = pod["containers"], pod["securityContext"]["runAsUser"]
    assert f"USER {user}:{user}" in (DEPLOY / "Dockerfile").read_text()
    root = image.with_name(f"{pipeline.name}-{ordinal}")
    volumes = {mount["mountPath"]: root / mount["name"] for mount in container["volumeMounts"]}
    for volume in volumes.values():
        volume.mkdir(parents=True)
        os.chown(volume, os.geteuid() or user, -1)

    fields = {"metadata.name": f"sketchcf-{ordinal}", f"metadata.labels['{ORDINAL}']": str(ordinal)}
    environment = SEARCH_PATHS | one(objects, "ConfigMap")["data"] | {"HOME": "/", "TMPDIR": volumes["/tmp"]}
    environment |= {it["name"]: fields[it["valueFrom"]["fieldRef"]["fieldPath"]] for it in container["env"]}
    environment |= {"SKETCHCF_API_TOKEN": TOKEN, "SKETCHCF_BROKERS": pipeline.brokers}
    environment |= {"SKETCHCF_INPUT": pipeline.input, "SKETCHCF_OUTPUT": pipeline.output}
    environment |= {"SKETCHCF_NAME": pipeline.name}
    ports = dict(zip((port["name"] for port in container["ports"]), free_ports(2), strict=True))
    here = {str(port["containerPort"]): ports[port["name"]] for port in container["ports"]}
    here |= {"0.0.0.0": "127.0.0.1", **volumes, **{f"$({name})": it for name, it in environment.items()}}
    arguments = [re.sub("(?<==).*", lambda it: str(here[it[0]]), text) for text in container["args"]]
    command = [*as_user(user), image / "entrypoint.sh", *arguments]
    log = pipeline.directory / f"pod-{ordinal}.log"
    pipeline.workers.append(worker := WorkerProcess(command, root / "state", log, env=environment, cwd=root))

    worker.wait_ready()
    for kind in "startup", "liveness", "readiness":
        probe = container[f"{kind}Probe"]["httpGet"]
        url = f"http://127.0.0.1:{ports[probe['port']]}{probe['path']}"
        assert httpx.get(url, trust_env=False).status_code == 200
    assert {path.stat().st_uid for path in worker.state.iterdir()} == {os.geteuid() or user}
    return worker


@pytest.mark.parametrize(("components", "shards"), [([], {0: "0:1"}), (["shards"], {1: "1:2", 2: "0:2"})])
def test_the_pods_command_gets_ready_without_compiling_or_root(image, brokers, tmp_path, components, shards):
    objects = example_with(tmp_path, *components, example="resources: [../base]")
    with Pipeline(brokers, tmp_path) as pipeline:
        # One by one, as under OrderedReady: a pod must get ready while another shard has none.
        workers = [start_pod(image, objects, ordinal, pipeline) for ordinal in shards]
        for events in rating_events(), [{"user": 1, "item": "late", "rating": 2}, {"op": "erase", "user": 2}]:
            pipeline.send(events)
            pipeline.settle()
            with RemoteQueries(workers[0].url("api"), TOKEN) as remote:
                assert remote.neighbors(1) and remote.recommend(1) and remote.lookalikes([1])
        for worker, shard in zip(workers, shards.values(), strict=True):
            assert worker.metrics()[f"shard_info:{shard}"]
            assert worker.stop() == 0
            assert kernels_in(worker.state.with_name("tmp")) == kernels_in(image) != set()
            assert "compiling" not in worker.log()


def kernels_in(folder):
    return {path.name for path in folder.rglob("*.nbc")}


def test_the_compose_file_is_valid_and_stays_on_loopback():
    arguments = "--file", DEPLOY / "compose.yaml", "config", "--format", "json"
    services = json.loads(output_of("docker-compose", *arguments, env=with_token()))["services"]
    assert {port["host_ip"] for it in services.values() for port in it.get("ports", ())} == {"127.0.0.1"}
    mounts = [volume for it in services.values() for volume in it.get("volumes", ())]
    assert {Path(it["source"]).is_file() for it in mounts if it["type"] == "bind"} == {True}
    for service in services["traffic"], services["worker-1"], services["worker-2"]:
        name, *given = service["command"]
        options = sketchcf.get_command(click.Context(sketchcf), name).params
        known = {it for option in options for it in (*option.opts, option.envvar)} | {"SKETCHCF_API_TOKEN"}
        assert {*service.get("environment", ()), *(it for it in given if it.startswith("--"))} <= known
