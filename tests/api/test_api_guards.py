"""Who gets an answer, and what is refused."""

import asyncio
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

import httpx
import psutil
import pytest

from stream.api.backend import Lane
from stream.api.messages import MAX_BODY_BYTES, Refusal
from stream.api.service import MAX_CONNECTIONS
from tests.api.support import AUTHORIZED, TOKEN, serving, with_token
from tests.support.pipeline import run_cli, wait_until


def test_no_route_answers_without_the_token(server):
    with httpx.Client(base_url=server.url("api"), trust_env=False) as stranger:
        paths = stranger.get("/openapi.json").json()["paths"]
        routes = [(method, path) for path, methods in paths.items() for method in methods]
        assert ("get", "/v1/neighbors") in routes
        for credentials in "", "Bearer", f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN}x", f"Basic {TOKEN}", TOKEN:
            for method, path in [*routes, ("get", "/openapi.json/%2e%2e/v1/users")]:
                headers = {"authorization": credentials} if credentials else {}
                assert stranger.request(method, path, headers=headers).status_code == 401


def test_without_a_token_only_loopback_names_are_served(served_state, tmp_path):
    with serving(served_state, tmp_path / "log") as server:

        def status(host):
            return httpx.get(
                server.url("api") + "/v1/status", headers={"host": host}, trust_env=False
            ).status_code

        assert {status(host) for host in ("localhost", "LOCALHOST:8080", "127.0.0.1:1", "[::1]:80")} == {200}
        assert {status(host) for host in ("shop.test", "localhost.shop.test", "127.0.0.1.shop.test", "")} == {
            403
        }


def test_the_api_does_not_start_unguarded(served_state, tmp_path):
    # A name that cannot resolve, so that no port opens even if the guard fails.
    result = run_cli("serve", "--state", served_state, "--api-host", "not a host")
    assert "needs a token" in result.stderr
    (tmp_path / "token").write_text("hunter2\n")
    for options, environment in ([], with_token("")), (["--api-token-file", tmp_path / "token"], None):
        result = run_cli("serve", "--state", served_state, *options, env=environment)
        assert "16 to 1,024" in result.stderr
        assert "hunter2" not in result.stderr


@pytest.mark.parametrize(
    ("url", "body", "status", "cause"),
    [
        ("neighbors", None, 400, "`user`"),
        ("neighbors?user=1&n=1001", None, 400, "`n`: Input should be less than or equal to 1000"),
        ("neighbors?user=1&rankby=kendall", None, 400, "`rankby`"),
        ("neighbors?user=1&user=2", None, 400, "`user` is given more than once"),
        ("neighbors?user=1&n=", None, 400, "`n`"),
        ("recommend?user=1&exclude=", None, 400, "`exclude`"),
        ("recommend?user=1" + "&exclude=1" * 2000, None, 400, "number of fields"),
        ("status?user=1", None, 400, "`user`"),
        ("lookalikes", b'{"seeds": [1], "m": 1}', 400, "`m`"),
        ("neighbors?user=%FF", None, 400, "UTF-8"),
        ("neighbors?user=" + "x" * 1025, None, 400, "1,024 bytes"),
        ("neighbors?user=nobody", None, 404, "'nobody'"),
        ("nothing", None, 404, "/openapi.json"),
        ("lookalikes", None, 405, "method"),
        ("neighbors", b'{"n": 1000, "users": [%s1]}' % (b"1," * 100), 400, "100,000"),
        ("lookalikes", b'{"seeds": [%s1]}' % (b"1," * 100_000), 400, "100000"),
        ("lookalikes", b'{"seeds": ' + b"[" * 1_000_000, 400, "$.seeds[0]"),
        ("lookalikes", b'{"seeds": ["\\ud800"]}', 400, ""),
        ("lookalikes", b'{"seeds": ["\xff"]}', 400, "UTF-8"),
        ("lookalikes?n=5", b'{"seeds": [1]}', 400, "JSON body"),
        ("recommend", b'{"history": {"1": 1e999}}', 400, "out of range"),
        ("predict", b'{"users": [1], "items": []}', 400, "differ in length"),
        ("predict", b" " * (MAX_BODY_BYTES + 1), 413, "8 MiB"),
        ("predict", [b" " * 2**20] * 9, 413, "8 MiB"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_a_bad_request_is_told_why(http, url, body, status, cause):
    response = http.request("GET" if body is None else "POST", f"/v1/{url}", content=body)
    assert response.status_code == status
    assert cause in response.json()["error"]


@pytest.mark.parametrize("port", ["api", "metrics"])
def test_silent_clients_neither_lock_others_out_nor_use_up_descriptors(server, http, port):
    address, process = httpx.URL(server.url(port)), psutil.Process(server.process.pid)
    before = process.num_fds()
    with ExitStack() as clients:
        for _ in range(2 * MAX_CONNECTIONS):
            client = clients.enter_context(socket.create_connection((address.host, address.port)))
            client.sendall(b"GET /v1/status HTTP/1.1\r\nHo")
        assert http.get("/v1/neighbors?user=1").status_code == 200
        assert httpx.get(server.url("metrics") + "/healthz", trust_env=False).status_code == 200
        wait_until(lambda: process.num_fds() <= before + MAX_CONNECTIONS + 2, "connections to be dropped", 10)


def test_a_full_lane_refuses_at_once_and_recovers():
    async def overfill():
        lane, release = Lane(2, 1.0), threading.Event()
        waiting = [asyncio.create_task(lane.run(release.wait)) for _ in range(2)]
        await asyncio.sleep(0)
        with pytest.raises(Refusal) as refused:
            await lane.run(int)
        release.set()
        await asyncio.gather(*waiting)
        return refused.value.status, await lane.run(lambda: "answered")

    assert asyncio.run(overfill()) == (429, "answered")


def test_neither_log_nor_metrics_hold_ids_or_the_token(server, http):
    for url in "/v1/neighbors?user=private-person", "/private-person", "/v1/recommend?user=private-person":
        http.get(url)
    wait_until(
        lambda: "api_request_duration_seconds_count:200:recommend" in server.metrics(), "the count", 10
    )
    told = server.log() + server.get("/metrics").text
    assert "private-person" not in told
    assert TOKEN not in told


def test_schemathesis_finds_no_fault(server, tmp_path):
    checks = "not_a_server_error status_code_conformance content_type_conformance response_schema_conformance"
    command = [Path(sys.executable).with_name("schemathesis"), "run", server.url("api") + "/openapi.json"]
    command += ["--header", f"Authorization: {AUTHORIZED['authorization']}", "--max-examples", "20"]
    command += ["--checks", ",".join([*checks.split(), "ignored_auth"]), "--phases", "coverage,fuzzing"]
    result = subprocess.run([*command, "--seed", "1"], capture_output=True, text=True, cwd=tmp_path)
    assert result.returncode == 0, result.stdout[-6000:] + result.stderr[-2000:]
    assert not [line for line in server.logged() if line["level"] == "error"]
