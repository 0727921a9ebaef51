"""The metrics, the dashboard and the alerts, under a real Prometheus."""

import json
import math
import re
from pathlib import Path

import httpx
import pytest
import yaml

from scripts.broker import free_port
from sketchcf.synthetic import generate
from stream.observability.metrics import Metrics
from tests.deploy.support import CHECKOUT, DEPLOY, output_of, running, tool
from tests.support.pipeline import Pipeline, wait_until

ALERTS = DEPLOY / "kubernetes/components/prometheus-operator/alerts.yaml"
RULES = yaml.safe_load(ALERTS.read_text())["spec"]["groups"][0]["rules"]
MANUAL = CHECKOUT / "docs/monitoring.md"


@pytest.fixture
def rule_file(tmp_path):
    """Made as the Compose file and the docs make it."""
    path = tmp_path / "rules.yaml"
    path.write_text(output_of("sed", "1,/^spec:/d", ALERTS))
    return path


def test_each_alert_fires_for_its_fault_alone(rule_file):
    # All as text: YAML would read 0x40, which is a run of zeros to promtool, as a number.
    cases = yaml.load(Path(__file__).with_name("alert_cases.yaml").read_text(), yaml.BaseLoader)
    alerts = {name: name.partition(",")[0] for name in cases["faults"]}
    assert set(alerts.values()) == {rule["alert"] for rule in RULES}

    def case(name, changes):
        firing = [{"labels": f'{{alertname="{alerts[name]}"}}', "value": 1}] if name in alerts else []
        query = 'max by (alertname) (max_over_time(ALERTS{alertstate="firing"}[41m]))'
        series = cases["healthy"] | changes
        return {
            "name": name,
            "interval": "1m",
            "input_series": [{"series": name, "values": values} for name, values in series.items()],
            "promql_expr_test": [{"expr": query, "eval_time": "40m", "exp_samples": firing}],
        }

    tests = [case(*it) for it in ({"healthy": {}} | cases["harmless"] | cases["faults"]).items()]
    path = rule_file.with_name("tests.yaml")
    path.write_text(yaml.safe_dump({"rule_files": [str(rule_file)], "tests": tests}))
    output_of("promtool", "check", "rules", rule_file)
    output_of("promtool", "test", "rules", path)


def test_the_manual_has_every_alert_and_metric():
    manual = MANUAL.read_text()
    for rule in RULES:
        assert f"### {rule['alert']}\n" in manual
        assert rule["annotations"]["runbook"] == f"docs/monitoring.md#{rule['alert'].lower()}"
    for family in Metrics().registry.collect():
        assert (
            not family.name.startswith("sketchcf_") or f"`{family.name.removeprefix('sketchcf_')}" in manual
        )


def test_every_dashboard_query_finds_data_from_two_live_shards(brokers, tmp_path, rule_file):
    tool("prometheus")
    dashboard = json.loads((DEPLOY / "grafana/dashboard.json").read_text())
    panels = {
        panel["title"]: [
            target["expr"].replace("$job", "sketchcf").replace("$__rate_interval", "1m")
            for target in panel.get("targets", ())
        ]
        for panel in dashboard["panels"]
    }
    unanswered = {query for queries in panels.values() for query in queries}
    unanswered |= {"count(sketchcf_partitions_owned > 0) == 2"}
    unanswered |= {name for rule in RULES for name in re.findall(r"sketchcf_\w+", rule["expr"])}
    rows = list(zip(*(column.tolist() for column in generate(300, 500, 30)), strict=True))
    sent = []

    with Pipeline(brokers, tmp_path) as pipeline, httpx.Client(trust_env=False, timeout=60) as http:
        workers = pipeline.start_shards(2, "--partitions", 2, "--api-port", 0)
        config = yaml.safe_load((DEPLOY / "compose/prometheus.yaml").read_text())
        config["global"]["scrape_interval"], config["rule_files"] = "1s", [str(rule_file)]
        targets = [worker.wait_ready().url("metrics").removeprefix("http://") for worker in workers]
        config["scrape_configs"][0]["static_configs"] = [{"targets": targets}]
        (tmp_path / "prometheus.yaml").write_text(yaml.safe_dump(config))
        address = f"127.0.0.1:{free_port()}"

        def values(query):
            try:
                found = http.get(f"http://{address}/api/v1/query", params={"query": query})
            except httpx.ConnectError:
                return []
            results = found.json()["data"]["result"] if found.is_success else []
            return sorted(filter(math.isfinite, (float(result["value"][1]) for result in results)))

        def load_and_ask():
            batch = [rows.pop() for _ in range(min(100, len(rows)))]
            sent.extend(events := [{"user": u, "item": i, "rating": r} for u, i, r in batch])
            pipeline.send([*events, b"not JSON"])
            for worker in workers:
                http.get(worker.url("api") + "/v1/recommend?user=1")
            unanswered.difference_update(list(filter(values, unanswered)))
            return not unanswered

        options = f"--config.file={tmp_path}/prometheus.yaml", f"--storage.tsdb.path={tmp_path}/series"
        with running(tmp_path / "prometheus.log", "prometheus", *options, f"--web.listen-address={address}"):
            wait_until(load_and_ask, lambda: f"data for {unanswered}", 90, 0.7)
            users = len({event["user"] for event in sent})
            wait_until(lambda: values(panels["Users"][0]) == [users], "the users of both shards", 30)
            (down,) = (rule["expr"] for rule in RULES if rule["alert"] == "SketchcfShardDown")
            assert values(panels["Ready workers"][0]) == [1, 1] and not values(down)
            assert workers[1].stop() == 0
            wait_until(lambda: values(down) and values(panels["Ready workers"][0]) == [0, 1], "the alert", 30)
        output_of("promtool", "check", "metrics", input=workers[0].get("/metrics").text)
