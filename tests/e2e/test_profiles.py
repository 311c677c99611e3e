"""GrantProfiles on the installed operator: readiness, edits, and advice for their owners."""

import json
import random
import subprocess

import pytest
from harness import (
    LOADLINE,
    NODE,
    SYSTEM,
    apply,
    condition,
    get,
    kubectl,
    metric,
    outcome,
    secret,
    sh,
    stdout,
    until,
)
from test_runs import HOLD, ONE_BY_ONE, ONE_CALL


def await_ready(api, reason):
    def probe():
        profile = get("grantprofile", api.name)
        is_current = profile["status"]["observedGeneration"] == profile["metadata"]["generation"]
        return is_current and condition(profile, "Ready")["reason"] == reason and condition(profile, "Ready")

    return until(probe)


def test_ready_follows_the_secret_and_the_spec(tenant, unlisted_api):
    api = unlisted_api
    token, profile = api.resources(tenant)
    apply(profile)
    assert api.name in await_ready(api, "SecretNotFound")["message"]
    assert outcome(tenant.run("1", grantProfile=api.name)) == ("Refused", "GrantDenied")
    apply(token | {"stringData": {"other": "x"}})
    await_ready(api, "SecretKeyNotFound")
    apply(token)
    assert await_ready(api, "Ready")["status"] == "True"
    apply(*api.resources(tenant, allow=[{"route": "GET /a/../b"}]))
    assert "GET /a/../b" in await_ready(api, "InvalidRoute")["message"]
    apply(*api.resources(tenant, batchOf={"POST /orders": ["GET /items/*"]}))
    assert await_ready(api, "InvalidBatchOf")["status"] == "False"


@pytest.mark.parametrize(
    ("overrides", "advice"),
    [
        ({"allowPlainHttp": None}, "set allowPlainHttp: true"),
        ({"baseUrl": "inventory.example.com"}, "https://host"),
        ({"allow": [{"route": "GET /items/{id}"}]}, "Write a path parameter as *"),
        ({"allow": [{"route": "GET /a"}, {"route": "GET /a"}]}, "Duplicate value"),
        ({"namespaceSelector": {}}, "would admit every namespace"),
        ({"maxCallsPerRun": 0}, "greater than or equal to 1"),
        ({"credential": {}}, "exactly one"),
        ({"advice": "off"}, '"none", "owner", "caller"'),
        ({"batchOf": {"GET /items": ["GET /orders"]}}, "with a wildcard"),
    ],
)
def test_a_mistake_is_rejected_at_apply_and_by_profile_check(tenant, unlisted_api, overrides, advice):
    profile = unlisted_api.resources(tenant, **overrides)[1]
    assert advice in apply(profile, check=False).stderr
    assert sh(LOADLINE, "profile", "check", "-", stdin=json.dumps(profile), check=False).returncode == 1


def test_a_run_applied_ahead_of_its_profile_does_not_lose_the_race(tenant, unlisted_api):
    apply(tenant.manifest(ONE_CALL, grantProfile=unlisted_api.name), *reversed(unlisted_api.resources(tenant)))
    assert stdout(tenant.all_finished()[0]) == "on hand: 132\n"


def test_a_rotation_and_a_deletion_apply_to_the_next_run(tenant, api, tier):
    tenant.run(ONE_CALL, tier, grantProfile=api.name)
    apply(secret(api.name, "rotated-token"))
    tenant.run(ONE_CALL, tier, grantProfile=api.name)
    kubectl("delete", "grantprofile", api.name)
    assert outcome(tenant.run(ONE_CALL, tier, grantProfile=api.name)) == ("Refused", "GrantDenied")
    assert [request.authorization for request in api.seen] == [f"Bearer {api.token}", "Bearer rotated-token"]


@pytest.mark.parametrize("change", ["delete", "withdraw", "unlabel", "widen"])
def test_a_change_under_a_running_run_can_only_take_away(tenant, api, change):
    if change == "unlabel":
        kubectl("label", "namespace", tenant.name, "team=a")
        apply(*api.resources(tenant, allowedNamespaces=None, namespaceSelector={"matchLabels": {"team": "a"}}))
    path = "/admin" if change == "widen" else "/items"
    code = HOLD + f'await host.get("{path}").catch((error) => console.log(error.status))'
    name = tenant.submit(code, "container", grantProfile=api.name, timeoutSeconds=300)
    until(api.paths)
    match change:
        case "delete":
            kubectl("delete", "grantprofile", api.name)
        case "withdraw":
            apply(*api.resources(tenant, allowedNamespaces=[]))
        case "unlabel":
            kubectl("label", "namespace", tenant.name, "team-")
        case "widen":
            apply(*api.resources(tenant, allow=[{"route": "GET /admin"}]))
    # Once a later run has been judged, the operator has seen the change.
    tenant.run("1", "process", grantProfile=api.name)
    api.gate.set()
    assert (stdout(tenant.finished(name)), api.paths()) == ("403\n", ["/items/gate"])


def test_advice_changes_no_result_and_goes_to_whom_the_profile_says(tenant, api):
    runs = {}
    for advice in [None, "caller", "owner"]:
        apply(*api.resources(tenant, advice=advice))
        runs[advice] = tenant.run(ONE_BY_ONE, "container", grantProfile=api.name)["status"]
    assert len({(json.dumps(status["result"]), status["record"]["resultSha256"]) for status in runs.values()}) == 1
    assert [advice for advice, status in runs.items() if "findings" in status] == ["caller"]

    tenant.run(ONE_BY_ONE, "container", grantProfile=api.name)
    until(
        lambda: [found["extraCalls"] for found in get("grantprofile", api.name)["status"].get("findings", [])] == [22]
    )
    assert metric("loadline_advisor_findings_total", profile=api.name, pattern="FanOut") == 3


def test_what_a_caller_cannot_fix_goes_to_the_owner_alone(tenant, api):
    apply(*api.resources(tenant, batchOf=None, allow=[{"route": "GET /items"}, {"route": "GET /items/*"}]))
    run = tenant.run(ONE_BY_ONE + 'for (const _ of "abc") await host.get("/items")', "container", grantProfile=api.name)
    assert "findings" not in run["status"]
    findings = until(lambda: get("grantprofile", api.name)["status"].get("findings"))
    assert [(found["pattern"], found["remedy"]) for found in findings] == [
        ("FanOut", "CheckCandidateRoute"),
        ("RepeatedRead", "Cache"),
    ]


NGINX = """
daemon off; master_process off; pid %(dir)s/pid; error_log %(dir)s/log; events {}
http {
  access_log off; client_body_temp_path %(dir)s; proxy_temp_path %(dir)s; fastcgi_temp_path %(dir)s;
  uwsgi_temp_path %(dir)s; scgi_temp_path %(dir)s;
  server {
    listen %(node)s:18080;
    location ~ ^/v2/items/[^/]+$ { return 200 "item $request_uri"; }
    location / { return 200 "elsewhere $request_uri"; }
  }
}"""


def test_nginx_routes_every_accepted_path_as_the_broker_did(tenant, api, tmp_path):
    (tmp_path / "nginx.conf").write_text(NGINX % {"dir": tmp_path, "node": NODE})
    nginx = subprocess.Popen(["nginx", "-e", tmp_path / "log", "-c", tmp_path / "nginx.conf"])
    pieces, chance = (
        ["a", "b", ".", "..", "/", "\\", ";", "%", "2e", "2f", "%2e", "%2F", "%25", "%20", "%C3%A9", "@"],
        random.Random(1),
    )
    paths = ["/items/" + "".join(chance.choices(pieces, k=chance.randint(1, 4))) for _ in range(2000)]
    code = f"for (const path of {json.dumps(paths)}) await host.get(path).then(console.log, () => {{}})"
    try:
        until((tmp_path / "pid").exists)
        apply(*api.resources(tenant, baseUrl=f"http://{NODE}:18080/v2", maxCallsPerRun=2000))
        routed = stdout(tenant.run(code, "container", grantProfile=api.name)).splitlines()
    finally:
        nginx.terminate()
        nginx.wait()
    assert len(routed) > 200
    assert set(routed) <= {f"item /v2{path}" for path in paths}


def test_a_profile_reads_back_as_it_was_applied(tenant, api):
    await_ready(api, "Ready")
    profile = api.resources(tenant)[1]
    assert get("grantprofile", api.name)["spec"] == profile["spec"]
    assert kubectl("diff", "-n", SYSTEM, "-f", "-", stdin=json.dumps(profile)).stdout == ""
