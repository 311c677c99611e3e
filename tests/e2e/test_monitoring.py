"""A real Prometheus against the installed chart."""

import json
import subprocess
import urllib.parse
import urllib.request

import pytest
import yaml
from harness import CHART, SYSTEM, get, metrics, render, sh, until
from test_runs import ONE_BY_ONE

ADDRESS = "127.0.0.1:19090"


def ask(path, **parameters):
    try:
        with urllib.request.urlopen(f"http://{ADDRESS}/api/v1/{path}?{urllib.parse.urlencode(parameters)}") as answer:
            return json.load(answer)["data"]
    except OSError:
        return None


def query(expression):
    return (ask("query", query=expression) or {}).get("result", [])


@pytest.fixture
def prometheus(tmp_path):
    """Scrapes what the chart's ServiceMonitor would select."""
    monitor = render("--set", "monitoring.serviceMonitor.enabled=true", "-s", "templates/monitoring.yaml")[-1]
    labels = ",".join(f"{name}={value}" for name, value in monitor["spec"]["selector"]["matchLabels"].items())
    [endpoints] = get("-n", SYSTEM, "endpointslices", "-l", labels)["items"]
    [port] = [port["port"] for port in endpoints["ports"] if port["name"] == monitor["spec"]["endpoints"][0]["port"]]
    targets = [f"{endpoint['addresses'][0]}:{port}" for endpoint in endpoints["endpoints"]]
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(CHART / "files/alerts.yaml")],
        "scrape_configs": [{"job_name": "loadline", "static_configs": [{"targets": targets}]}],
    }
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    flags = [
        f"--config.file={tmp_path}/config.yaml",
        f"--storage.tsdb.path={tmp_path}",
        f"--web.listen-address={ADDRESS}",
    ]
    server = subprocess.Popen(["prometheus", *flags], stderr=subprocess.DEVNULL)
    yield
    server.terminate()
    server.wait()


def test_prometheus_answers_questions_and_every_dashboard_query(tenant, api, prometheus):
    tenant.run(ONE_BY_ONE, "container", grantProfile=api.name)
    tenant.run("1", "vm")

    refusals = until(lambda: query(f'sum by (floor) (loadline_refusals_total{{caller="{tenant.name}"}})'))
    assert {row["metric"]["floor"]: row["value"][1] for row in refusals} == {"vm": "1"}
    calls = query(f'sum by (route) (loadline_broker_calls_total{{profile="{api.name}"}})')
    assert {row["metric"]["route"]: row["value"][1] for row in calls} == {"GET /items": "1", "GET /items/*": "12"}

    for panel in json.loads((CHART / "files/dashboard.json").read_text())["panels"]:
        for target in panel["targets"]:
            until(lambda target=target: query(target["expr"].replace("$__rate_interval", "1m")), patience=60)
    until(lambda: {rule["health"] for rule in ask("rules")["groups"][0]["rules"]} == {"ok"})
    sh("promtool", "check", "metrics", stdin=metrics())


def test_the_alerts_fire_when_they_should(tmp_path):
    rule = render("--set", "monitoring.alerts.enabled=true", "-s", "templates/monitoring.yaml")[-1]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rule["spec"]))
    series = {
        'loadline_runs_total{caller="a",phase="Lost"}': "_x15 1x9",
        'loadline_refusals_total{caller="a",reason="Capacity"}': "0+5x25",
        'loadline_pool_sandboxes{tier="kernel",runtime="r",state="idle"}': "4 0x25",
        'loadline_pool_warm_target{tier="kernel",runtime="r"}': "4x25",
        'loadline_attestations_total{outcome="rejected"}': "0x15 1x9",
        'loadline_pool_failing{tier="kernel",runtime="r"}': "0 1x25",
    }
    firing = 'count(ALERTS{alertstate="firing"}) or vector(0)'
    expectations = [("1m", 0), ("20m", len(rule["spec"]["groups"][0]["rules"]))]
    test = {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "promql_expr_test": [
            {"expr": firing, "eval_time": time, "exp_samples": [{"labels": "{}", "value": count}]}
            for time, count in expectations
        ],
    }
    (tmp_path / "test.yaml").write_text(yaml.safe_dump({"rule_files": ["rules.yaml"], "tests": [test]}))
    sh("promtool", "check", "rules", tmp_path / "rules.yaml")
    sh("promtool", "test", "rules", tmp_path / "test.yaml")
