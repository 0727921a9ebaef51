"""A Kubernetes control plane of a test's own, on loopback, and the objects to give it."""

import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import yaml

from scripts.broker import free_ports
from tests.api.support import TOKEN
from tests.deploy.support import DEPLOY, output_of, running, tool
from tests.support.pipeline import wait_until

ORDINAL = "apps.kubernetes.io/pod-index"


def example_with(folder, *components, example=None):
    """The objects of a copy of the example, or of this text in its place, with more components."""
    path = shutil.copytree(DEPLOY, folder / "deploy") / "kubernetes/example/kustomization.yaml"
    settings = yaml.safe_load(example or path.read_text())
    settings["components"] = [*settings.get("components", ()), *(f"../components/{it}" for it in components)]
    path.write_text(yaml.safe_dump(settings))
    objects = yaml.safe_load_all(output_of("kustomize", "build", path.parent))
    # Prometheus Operator's own kinds need its definitions, which a bare server lacks.
    return [it for it in objects if not it["apiVersion"].startswith("monitoring.coreos.com")]


def one(objects, kind):
    (found,) = (it for it in objects if it["kind"] == kind)
    return found


class ApiServer:
    def __init__(self, folder, address):
        self.folder, self.url, self.authority = folder, f"https://{address}", folder / "apiserver.crt"
        self._config = folder / "kubeconfig"
        cluster = {"server": self.url, "certificate-authority": str(self.authority)}
        context = {"cluster": "own", "user": "own", "namespace": "sketchcf"}
        parts = {"cluster": cluster, "user": {"token": TOKEN}, "context": context}
        named = {f"{kind}s": [{"name": "own", kind: it}] for kind, it in parts.items()}
        self._config.write_text(yaml.safe_dump({**named, "current-context": "own"}))

    def kubectl(self, arguments, *objects):
        command = [tool("kubectl"), f"--kubeconfig={self._config}", f"--cache-dir={self.folder}/cache"]
        command += ["--warnings-as-errors", *arguments.split()]
        return subprocess.run(command, input=yaml.safe_dump_all(objects), capture_output=True, text=True)

    def running(self, program, *options):
        """Another part of the control plane. It is installed beside the server."""
        path = Path(tool("kube-apiserver")).resolve().with_name(program)
        options += f"--kubeconfig={self._config}", "--leader-elect=false", "--secure-port=0"
        return running(self.folder / f"{program}.log", path, *options)


@contextmanager
def api_server(folder):
    """With a namespace `sketchcf` at the security level `restricted`."""
    clients, peers, api = (f"127.0.0.1:{port}" for port in free_ports(3))
    key, tokens = folder / "key.pem", folder / "tokens.csv"
    output_of("openssl", "genrsa", "-out", key, 2048)
    tokens.write_text(f"{TOKEN},admin,1,system:masters\n")
    etcd = [f"--data-dir={folder}/etcd", f"--listen-peer-urls=http://{peers}"]
    etcd += [f"--{kind}-client-urls=http://{clients}" for kind in ("listen", "advertise")]
    etcd += [f"--initial-advertise-peer-urls=http://{peers}", f"--initial-cluster=default=http://{peers}"]
    options = [f"--etcd-servers=http://{clients}", f"--cert-dir={folder}", f"--token-auth-file={tokens}"]
    options += [
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
    ]
    options += [f"--secure-port={api.partition(':')[2]}", "--service-cluster-ip-range=10.0.0.0/24"]
    options += [f"--service-account-{kind}-file={key}" for kind in ("key", "signing-key")]
    options += [f"--service-account-issuer=https://{api}", "--authorization-mode=RBAC"]
    labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "sketchcf", "labels": labels}}
    account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}}

    server, log = ApiServer(folder, api), folder / "apiserver.log"
    with running(folder / "etcd.log", "etcd", *etcd), running(log, "kube-apiserver", *options):
        wait_until(
            lambda: server.kubectl("get --raw /readyz").stdout == "ok",
            lambda: log.read_text()[-3000:],
            pause=0.5,
        )
        made = server.kubectl("apply -f -", namespace, account)
        assert made.returncode == 0, made.stderr
        yield server
