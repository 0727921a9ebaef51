"""The API inside real workers."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil

from scripts.broker import free_port, is_listening
from stream.api.client import RemoteQueries
from tests.api.support import rating_events
from tests.support.pipeline import Pipeline, wait_until


def test_any_worker_answers_for_any_user_and_none_before_it_has_restored(brokers, tmp_path):
    with Pipeline(brokers, tmp_path) as pipeline, httpx.Client(trust_env=False, timeout=120) as http:
        pipeline.send(rating_events())
        first = pipeline.start("--no-api", "--partitions", 2, "--min-change", 0)
        pipeline.settle()
        published = pipeline.lists()
        connections = psutil.Process(first.process.pid).net_connections()
        assert [it.laddr.port for it in connections if it.status == "LISTEN"] == [
            httpx.URL(first.url("metrics")).port
        ]

        port, refusals = free_port(), []
        second = pipeline.start("--api-port", port, "--min-change", 0)
        wait_until(lambda: is_listening(port), "the port", pause=0.01)
        while (response := http.get(f"http://127.0.0.1:{port}/v1/status")).status_code != 200:
            refusals.append((response.status_code, response.headers["retry-after"]))
            assert second.running, second.log()
            time.sleep(0.02)
        assert set(refusals) == {(503, "2")}
        assert response.json()["users"] == len(published)
        with RemoteQueries(second.url("api")) as remote:
            for record in remote.neighbor_records(list(published)):
                assert [it.jaccard for it in record.neighbors] == [
                    it["jaccard"] for it in published[record.user]
                ]
        assert second.stop() == 0


def test_the_stream_goes_on_under_a_flood(brokers, tmp_path):
    with Pipeline(brokers, tmp_path) as pipeline, ThreadPoolExecutor(12) as clients:
        pipeline.send(rating_events())
        worker, done = pipeline.start("--api-port", 0, "--partitions", 2), threading.Event()
        pipeline.settle()
        questions = [
            ("POST", "/v1/neighbors/detailed", {"users": list(range(100)), "n": 1000, "rank_by": "kendall"}),
            ("GET", "/v1/recommend?user=1", None),
        ]

        def flood(method, url, body):
            with httpx.Client(base_url=worker.url("api"), trust_env=False, timeout=120) as http:
                asking = itertools.takewhile(lambda _: not done.is_set(), itertools.count())
                return {http.request(method, url, json=body).status_code for _ in asking}

        floods = [clients.submit(flood, *questions[number % 2]) for number in range(12)]
        try:
            for number in range(5):
                pipeline.send([{"user": f"new-{number}", "item": 1, "rating": 5}])
                wait_until(lambda at=number: f"new-{at}" in pipeline.lists(), "the new user's list", 60, 0.3)
        finally:
            done.set()
        assert set().union(*(it.result() for it in floods)) == {200}
