"""The Kubernetes and Compose files, and the image's recipe, as far as they run without a container engine."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import click
import httpx
import pytest
import yaml

from scripts.broker import free_ports
from stream.api.client import RemoteQueries
from stream.cli import sketchcf
from tests.api.support import TOKEN, rating_events, with_token
from tests.deploy.support import DEPLOY, output_of, running, tool
from tests.support.broker import skip_outside_ci
from tests.support.pipeline import Pipeline, WorkerProcess, wait_until


def build(folder):
    return list(yaml.safe_load_all(output_of("kustomize", "build", folder)))


def one(objects, kind):
    (found,) = (it for it in objects if it["kind"] == kind)
    return found


@pytest.fixture
def kubectl(tmp_path):
    """Runs kubectl against an API server of this test's own."""
    clients, peers, api = (f"127.0.0.1:{port}" for port in free_ports(3))
    key, tokens, config = tmp_path / "key.pem", tmp_path / "tokens.csv", tmp_path / "kubeconfig"
    output_of("openssl", "genrsa", "-out", key, 2048)
    tokens.write_text(f"{TOKEN},admin,1,system:masters\n")
    config.touch()
    etcd = [f"--data-dir={tmp_path}/etcd", f"--listen-peer-urls=http://{peers}"]
    etcd += [f"--{kind}-client-urls=http://{clients}" for kind in ("listen", "advertise")]
    etcd += [f"--initial-advertise-peer-urls=http://{peers}", f"--initial-cluster=default=http://{peers}"]
    server = [f"--etcd-servers=http://{clients}", f"--cert-dir={tmp_path}", f"--token-auth-file={tokens}"]
    server += ["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"]
    server += [f"--secure-port={api.partition(':')[2]}", "--service-cluster-ip-range=10.0.0.0/24"]
    server += [f"--service-account-{kind}-file={key}" for kind in ("key", "signing-key")]
    server += [f"--service-account-issuer=https://{api}", "--authorization-mode=RBAC"]
    command = [tool("kubectl"), f"--kubeconfig={config}", f"--server=https://{api}", f"--token={TOKEN}"]
    command += [f"--certificate-authority={tmp_path}/apiserver.crt", f"--cache-dir={tmp_path}/cache"]

    def run(arguments, *objects):
        full = [*command, "--namespace=sketchcf", "--warnings-as-errors", *arguments.split()]
        return subprocess.run(full, input=yaml.safe_dump_all(objects), capture_output=True, text=True)

    log = tmp_path / "apiserver.log"
    with running(tmp_path / "etcd.log", "etcd", *etcd), running(log, "kube-apiserver", *server):
        wait_until(lambda: run("get --raw /readyz").stdout == "ok", lambda: log.read_text()[-3000:], pause=1)
        yield run


def test_a_restricted_namespace_accepts_the_manifests(kubectl, tmp_path):
    example = shutil.copytree(DEPLOY, tmp_path / "deploy") / "kubernetes/example/kustomization.yaml"
    example.write_text(example.read_text().replace("# - ../components", "- ../components"))
    # Prometheus Operator's own kinds need its definitions, which a bare server lacks.
    objects = [it for it in build(example.parent) if not it["apiVersion"].startswith("monitoring.coreos.com")]
    assert one(objects, "HorizontalPodAutoscaler")
    labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "sketchcf", "labels": labels}}
    account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}}
    # No controller runs, so make the pod as the StatefulSet's would.
    template = one(objects, "StatefulSet")["spec"]["template"]
    volumes = [
        *template["spec"]["volumes"],
        {"name": "state", "persistentVolumeClaim": {"claimName": "state"}},
    ]
    spec = {**template["spec"], "volumes": volumes}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "sketchcf-0"}, "spec": spec}
    applied = kubectl("apply --validate=strict -f -", namespace, account, *objects, pod)
    assert applied.returncode == 0, applied.stderr
    for service in (it for it in objects if it["kind"] == "Service"):
        assert service["spec"]["selector"] == template["metadata"]["labels"]

    as_root = {**pod, "metadata": {"name": "as-root"}, "spec": {**spec, "securityContext": {"runAsUser": 0}}}
    assert "violates PodSecurity" in kubectl("apply -f -", as_root).stderr


def as_user(number):
    """A command prefix. The one privilege kept is to read, because Python may be in root's home."""
    if os.geteuid():
        return []
    identity = [f"--reuid={number}", f"--regid={number}", "--clear-groups"]
    return [tool("setpriv"), *identity, "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]


def test_the_pods_command_gets_ready_without_compiling_or_root(brokers, tmp_path):
    if sys.platform != "linux":
        skip_outside_ci("The image's entry point needs Linux.")
    objects = build(DEPLOY / "kubernetes/base")
    pod = one(objects, "StatefulSet")["spec"]["template"]["spec"]
    (container,), user = pod["containers"], pod["securityContext"]["runAsUser"]
    assert f"USER {user}:{user}" in (DEPLOY / "Dockerfile").read_text()
    search_path = {"PATH": f"{Path(sys.executable).parent}:{os.defpath}"}

    with Pipeline(brokers, tmp_path) as pipeline, tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        root.chmod(0o755)
        entrypoint = shutil.copytree(DEPLOY / "image", root / "image") / "entrypoint.sh"
        output_of(entrypoint, "precompile", env=search_path)
        precompiled = {path.name for path in (root / "image").rglob("*.nbc")}
        volumes = {mount["mountPath"]: root / mount["name"] for mount in container["volumeMounts"]}
        for volume in volumes.values():
            volume.mkdir()
            os.chown(volume, os.geteuid() or user, -1)

        environment = (
            search_path | one(objects, "ConfigMap")["data"] | {"HOME": "/", "TMPDIR": volumes["/tmp"]}
        )
        environment |= {variable["name"]: "sketchcf-0" for variable in container["env"]}
        environment |= {
            "SKETCHCF_API_TOKEN": TOKEN,
            "SKETCHCF_BROKERS": brokers,
            "SKETCHCF_NAME": pipeline.name,
        }
        environment |= {"SKETCHCF_INPUT": pipeline.input, "SKETCHCF_OUTPUT": pipeline.output}
        # A pod has a network and volumes of its own. Here: loopback, free ports and folders.
        ports = dict(zip((port["name"] for port in container["ports"]), free_ports(2), strict=True))
        here = {str(port["containerPort"]): ports[port["name"]] for port in container["ports"]}
        here |= {"0.0.0.0": "127.0.0.1", **volumes, **{f"$({name})": it for name, it in environment.items()}}
        arguments = [re.sub("(?<==).*", lambda it: str(here[it[0]]), text) for text in container["args"]]
        command = [*as_user(user), entrypoint, *arguments]
        worker = WorkerProcess(command, None, tmp_path / "worker.log", env=environment, cwd=root)
        pipeline.workers.append(worker)

        worker.wait_ready()
        for kind in "startup", "liveness", "readiness":
            probe = container[f"{kind}Probe"]["httpGet"]
            url = f"http://127.0.0.1:{ports[probe['port']]}{probe['path']}"
            assert httpx.get(url, trust_env=False).status_code == 200
        for events in rating_events(), [{"user": 1, "item": "late", "rating": 2}, {"op": "erase", "user": 2}]:
            pipeline.send(events)
            pipeline.settle()
            with RemoteQueries(f"http://127.0.0.1:{ports['api']}", TOKEN) as remote:
                assert remote.neighbors(1) and remote.recommend(1) and remote.lookalikes([1])
        assert worker.stop() == 0
        assert {path.name for path in volumes["/tmp"].rglob("*.nbc")} == precompiled != set()
        assert "compiling" not in worker.log()
        assert {path.stat().st_uid for path in (root / "state").iterdir()} == {os.geteuid() or user}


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
