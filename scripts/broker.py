"""Start a real single-node Apache Kafka broker on loopback.

    python scripts/broker.py [--port 9092] [--data DIR] [--set NAME=VALUE]...

It runs in Docker where an engine answers, and otherwise from Apache Kafka's jars, which needs Java 25
and Maven. Tests and benchmarks import `Broker`. Only the standard library is used, so the script works
before anything is installed.
"""

import argparse
import base64
import functools
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

KAFKA_VERSION = "4.4.0"
LOG4J_VERSION = "2.26.1"
IMAGE = f"apache/kafka:{KAFKA_VERSION}"
HOST = "127.0.0.1"
START_SECONDS = 120
STOP_SECONDS = 30
READY_LINE = "Kafka Server started"
FENCED_LINE = "Fencing broker 1"

SMALL = {
    "offsets.topic.num.partitions": "4",
    "transaction.state.log.num.partitions": "4",
    "group.initial.rebalance.delay.ms": "0",
    "log.cleaner.dedupe.buffer.size": str(16 << 20),  # the default would fill half of a small heap
}
SINGLE_NODE = {
    **SMALL,
    "offsets.topic.replication.factor": "1",
    "transaction.state.log.replication.factor": "1",
    "transaction.state.log.min.isr": "1",
}

# Makes compaction and retention visible within a test.
FAST_CLEANER = {
    "log.cleaner.backoff.ms": "500",
    "log.retention.check.interval.ms": "500",
    "log.initial.task.delay.ms": "500",
    "log.segment.delete.delay.ms": "500",
}

# For tools, and brokers with a heap in megabytes: they end before optimized code would pay for itself.
QUICK_JAVA = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]

LOG_SETTINGS = """\
appender.console.type=Console
appender.console.name=console
appender.console.layout.type=PatternLayout
appender.console.layout.pattern=%d %p %c{1} %m%n
rootLogger.level=WARN
rootLogger.appenderRef.console.ref=console
logger.server.name=kafka.server.KafkaRaftServer
logger.server.level=INFO
logger.fencing.name=org.apache.kafka.controller.ReplicationControlManager
logger.fencing.level=INFO
"""


class BrokerError(RuntimeError):
    """The broker could not be started."""


class BrokerUnavailableError(BrokerError):
    """This machine has no way to run a broker."""


class Broker:
    """One broker that keeps its data and its port through `stop`, `kill` and `restart`.

    `properties` override server properties. `listeners` opens more ports, by security protocol, as in
    `{"SASL_SSL": free_port()}`. `format_arguments` go to Kafka's storage tool, as `--add-scram` must.
    Keep files that the properties name under `directory`, the one folder that a container sees.
    `close` deletes that folder, unless the caller gave it.
    """

    defaults: Mapping[str, str] = SINGLE_NODE

    def __init__(
        self,
        *,
        port: int = 0,
        directory: Path | None = None,
        properties: Mapping[str, object] | None = None,
        listeners: Mapping[str, int] | None = None,
        format_arguments: Sequence[str] = (),
        heap: str = "384m",
        docker: bool | None = None,
    ) -> None:
        spare_port, self.controller_port = free_ports(2)
        self.port = port or spare_port
        self.listeners = {"PLAINTEXT": self.port, **(listeners or {})}
        self.properties = dict(properties or {})
        self.format_arguments = list(format_arguments)
        self.heap = heap
        self.docker = docker_is_running() if docker is None else docker
        self._temporary = directory is None
        self.directory = Path(directory or tempfile.mkdtemp(prefix="sketchcf-broker-")).resolve()
        self.log_path = self.directory / "broker.log"
        self.cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        self._container = ""
        self._crashed = False
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def address(self) -> str:
        return f"{HOST}:{self.port}"

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def start(self) -> "Broker":
        """Return once the broker serves requests."""
        if self.running:
            return self
        for port in self.listeners.values():
            if is_listening(port):
                raise BrokerError(f"port {port} is already in use")
        self.directory.mkdir(parents=True, exist_ok=True)
        (self.directory / "log4j2.properties").write_text(LOG_SETTINGS)
        if not (self.directory / "data" / "meta.properties").exists():
            self._format()
        if self._crashed:
            self._fence_crashed_broker()
        self._launch(self._settings(), READY_LINE)
        return self

    def stop(self) -> None:
        """Shut down cleanly."""
        if self._process is not None:
            self._process.terminate()  # the Docker client passes the signal on
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(STOP_SECONDS)
        self._end_process()

    def kill(self) -> None:
        """End the broker without warning, as a crash would."""
        self._crashed = self._crashed or self.running
        self._end_process()

    def restart(self) -> None:
        self.stop()
        self.start()

    def close(self) -> None:
        if self._temporary:
            self.kill()
            shutil.rmtree(self.directory, ignore_errors=True)
        else:
            self.stop()

    def __enter__(self) -> "Broker":
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _launch(self, settings: Mapping[str, object], awaited_line: str) -> None:
        command = self._java("kafka.Kafka", self._write(settings))
        with self.log_path.open("wb") as log:
            self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            self._wait_for(awaited_line)
        except BaseException:
            self._end_process()
            raise

    def _end_process(self) -> None:
        if self._process is None:
            return
        if self.docker:
            subprocess.run(["docker", "rm", "--force", self._container], capture_output=True)
        self._process.kill()
        self._process.wait()
        self._process = None

    def _fence_crashed_broker(self) -> None:
        """Run the controller alone until it notices the crash, as a cluster's controllers would have.

        Otherwise the broker returns as the leader that it was, is demoted a moment later, and can drop
        the markers of a transaction that was committing, which then hangs.
        """
        settings = self._settings()
        del settings["advertised.listeners"]
        settings["process.roles"] = "controller"
        settings["listeners"] = f"CONTROLLER://{HOST}:{self.controller_port}"
        settings["broker.session.timeout.ms"] = 500
        settings["broker.heartbeat.interval.ms"] = 100
        self._launch(settings, FENCED_LINE)
        self.stop()
        self._crashed = False

    def _write(self, settings: Mapping[str, object]) -> str:
        path = self.directory / "server.properties"
        path.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        return str(path)

    def _settings(self) -> dict[str, object]:
        # Docker forwards loopback ports to the container's outer interface.
        bind_host = "0.0.0.0" if self.docker else HOST
        controller = f"CONTROLLER://{HOST}:{self.controller_port}"
        bound = [f"{protocol}://{bind_host}:{port}" for protocol, port in self.listeners.items()]
        advertised = [f"{protocol}://{HOST}:{port}" for protocol, port in self.listeners.items()]
        protocols = [f"{protocol}:{protocol}" for protocol in self.listeners]
        return {
            "process.roles": "broker,controller",
            "node.id": 1,
            # A fixed voter list is not stored with the data, so the controller's port may change.
            "controller.quorum.voters": f"1@{HOST}:{self.controller_port}",
            "controller.listener.names": "CONTROLLER",
            "listeners": ",".join([*bound, controller]),
            "advertised.listeners": ",".join(advertised),
            "listener.security.protocol.map": ",".join([*protocols, "CONTROLLER:PLAINTEXT"]),
            "log.dirs": (self.directory / "data").as_posix(),
            **self.defaults,
            **self.properties,
        }

    def _format(self) -> None:
        arguments = ["format", f"--cluster-id={self.cluster_id}", "--config", self._write(self._settings())]
        command = self._java("kafka.tools.StorageTool", *arguments, *self.format_arguments)
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode:
            raise BrokerError(f"Kafka could not format its storage:\n{result.stdout}{result.stderr}")

    def _java(self, *arguments: str) -> list[str]:
        options = [f"-Xmx{self.heap}", f"-Dlog4j2.configurationFile={self.directory / 'log4j2.properties'}"]
        if self.heap.endswith("m") or arguments[0] != "kafka.Kafka":
            options += QUICK_JAVA
        if not self.docker:
            return ["java", "-cp", str(kafka_jars() / "*"), *options, *arguments]
        self._container = f"sketchcf-broker-{uuid.uuid4().hex[:12]}"
        command = ["docker", "run", "--rm", "--name", self._container, "--entrypoint", "java"]
        command += ["--user", f"{os.getuid()}:{os.getgid()}"]
        command += ["--volume", f"{self.directory}:{self.directory}"]
        command += [f"--publish={HOST}:{port}:{port}" for port in self.listeners.values()]
        return [*command, IMAGE, "-cp", "/opt/kafka/libs/*", *options, *arguments]

    def _wait_for(self, line: str) -> None:
        deadline = time.monotonic() + START_SECONDS
        while line not in (log := self.log_path.read_text(errors="replace")):
            if not self.running or time.monotonic() > deadline:
                raise BrokerError(f"Kafka did not start. Its log ends:\n{log[-3000:]}")
            time.sleep(0.05)


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:  # holding each one open keeps them distinct
        return [held.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


def free_port() -> int:
    return free_ports(1)[0]


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


@functools.cache
def docker_is_running() -> bool:
    try:
        return subprocess.run(["docker", "info"], capture_output=True, timeout=20).returncode == 0
    except (OSError, subprocess.TimeoutExpired):
        return False


def cache_directory() -> Path:
    default = Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache")
    return Path(os.environ.get("XDG_CACHE_HOME") or default) / "sketchcf"


def kafka_jars() -> Path:
    """The folder of Kafka's jars, which Maven fetches on first use."""
    jars = cache_directory() / f"kafka-{KAFKA_VERSION}"
    for program in ["java"] if jars.exists() else ["java", "mvn"]:
        if not shutil.which(program):
            raise BrokerUnavailableError(
                f"Kafka needs a running Docker engine, or Java 25 and Maven; `{program}` was not found"
            )
    if not jars.exists():
        fetch_jars(jars)
    return jars


def fetch_jars(destination: Path) -> None:
    print(f"Fetching Apache Kafka {KAFKA_VERSION} with Maven (once)", file=sys.stderr)
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=destination.parent) as scratch:
        Path(scratch, "pom.xml").write_text(maven_project())
        # Concurrent callers would corrupt a shared Maven repository, so each has its own.
        command = ["mvn", "-q", "-B", f"-Dmaven.repo.local={scratch}/repository"]
        command += ["dependency:copy-dependencies", "-DoutputDirectory=jars"]
        result = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
        if result.returncode:
            raise BrokerUnavailableError(f"Maven could not fetch Kafka:\n{result.stdout[-2000:]}")
        try:
            Path(scratch, "jars").rename(destination)  # atomic, so nobody sees half of the jars
        except OSError:
            if not destination.exists():
                raise


def maven_project() -> str:
    def coordinates(group: str, artifact: str, version: str) -> str:
        return f"<groupId>{group}</groupId><artifactId>{artifact}</artifactId><version>{version}</version>"

    needed = [
        coordinates("org.apache.kafka", "kafka_2.13", KAFKA_VERSION),
        coordinates("org.apache.logging.log4j", "log4j-slf4j-impl", LOG4J_VERSION),
        coordinates("org.apache.logging.log4j", "log4j-core", LOG4J_VERSION),
    ]
    dependencies = "".join(f"<dependency>{each}</dependency>" for each in needed)
    return (
        f"<project><modelVersion>4.0.0</modelVersion>{coordinates('local', 'broker', '1')}"
        f"<dependencies>{dependencies}</dependencies></project>"
    )


def server_property(text: str) -> tuple[str, str]:
    name, separator, value = text.partition("=")
    if not name or not separator:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, not {text!r}")
    return name, value


def main() -> None:
    parser = argparse.ArgumentParser(description="Run a single-node Apache Kafka on loopback until Ctrl-C.")
    parser.add_argument("--port", type=int, default=9092, help="0 picks a free port (default: 9092)")
    parser.add_argument("--data", type=Path, metavar="DIR", help="keep topics here; else they end with it")
    parser.add_argument("--heap", default="1g", help="the most Java heap to use (default: 1g)")
    parser.add_argument(
        "--set", type=server_property, action="append", default=[], metavar="NAME=VALUE", help="a property"
    )
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    broker = Broker(
        port=options.port, directory=options.data, properties=dict(options.set), heap=options.heap
    )
    try:
        with suppress(KeyboardInterrupt), broker:
            print(f"Kafka is ready on {broker.address}", flush=True)
            while broker.running:
                time.sleep(0.5)
            raise BrokerError(f"Kafka stopped. Its log ends:\n{broker.log_path.read_text()[-3000:]}")
    except BrokerError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
