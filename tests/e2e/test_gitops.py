"""Health as GitOps tools judge it, on resources that the operator wrote, and the example layout."""

import json

import pytest
import yaml
from harness import CHART, LOADLINE, ROOT, apply, condition, get, helm, kubectl, sh, until
from lupa.lua51 import LuaRuntime
from test_profiles import await_ready
from test_runs import HOLD

EXAMPLE = ROOT / "examples/gitops"


def argo_health(stored):
    scripts = yaml.safe_load((EXAMPLE / "argocd/health.yaml").read_text())["data"]
    lua = LuaRuntime()
    lua.globals().obj = lua.table_from(stored, recursive=True)
    return lua.execute(scripts[f"resource.customizations.health.loadline.dev_{stored['kind']}"]).status


def kstatus(stored):
    """The rules that kstatus, and so Flux, applies to a custom resource."""
    generation = stored["metadata"]["generation"]
    if stored.get("status", {}).get("observedGeneration", generation) != generation:
        return "InProgress"
    for kind, state, verdict in [
        ("Reconciling", "True", "InProgress"),
        ("Stalled", "True", "Failed"),
        ("Ready", "False", "InProgress"),
    ]:
        if condition(stored, kind).get("status") == state:
            return verdict
    return "Current"


PROGRESSING, HEALTHY, DEGRADED = ("Progressing", "InProgress"), ("Healthy", "Current"), ("Degraded", "Failed")


def health(stored):
    return argo_health(stored), kstatus(stored)


def created(manifest):
    """As the API server answers a create, before the operator has seen it."""
    return json.loads(kubectl("create", "-o", "json", "-f", "-", stdin=json.dumps(manifest)).stdout)


def test_a_profiles_health_follows_its_readiness(tenant, unlisted_api):
    api = unlisted_api
    assert health(created(api.resources(tenant)[1])) == PROGRESSING
    await_ready(api, "SecretNotFound")
    assert health(get("grantprofile", api.name)) == PROGRESSING
    for overrides, reason, expected in [
        ({}, "Ready", HEALTHY),
        ({"allow": [{"route": "GET /.."}]}, "InvalidRoute", DEGRADED),
    ]:
        apply(*api.resources(tenant, **overrides))
        await_ready(api, reason)
        assert health(get("grantprofile", api.name)) == expected


def test_a_runs_health_follows_its_phase(tenant, api):
    run = created(tenant.manifest(HOLD, "process", grantProfile=api.name))
    name = run["metadata"]["name"]
    assert health(run) == health(tenant.reach(name, "Running")) == PROGRESSING
    api.gate.set()
    assert health(tenant.finished(name)) == HEALTHY
    assert health(tenant.run("throw 1", "process")) == health(tenant.run("1", "vm")) == DEGRADED
    tenant.patch(name, ttlSecondsAfterFinished=3600)
    until(lambda: health(tenant.get(name)) == HEALTHY, patience=30)


def test_the_examples_values_and_profiles_are_valid():
    release = list(yaml.safe_load_all((EXAMPLE / "controllers/loadline.yaml").read_text()))[1]
    assert (
        "PodDisruptionBudget" in helm("template", CHART, "-f", "-", stdin=json.dumps(release["spec"]["values"])).stdout
    )
    for step in yaml.safe_load_all((EXAMPLE / "flux.yaml").read_text()):
        assert (ROOT / step["spec"]["path"]).is_dir()
    kubectl("apply", "--dry-run=server", "-f", EXAMPLE / "profiles")
    sh(LOADLINE, "profile", "check", *(EXAMPLE / "profiles").iterdir())


@pytest.mark.parametrize(
    "setting", ["tiers.containers.enabled=true", "minimumIsolation=gvisor", "runtimes.javascript.pool.warm=99"]
)
def test_a_mistake_in_the_values_stops_the_render(setting):
    rendered = helm("template", CHART, "--set", setting, check=False)
    assert rendered.returncode != 0 and setting.split(".")[0].split("=")[0] in rendered.stderr
