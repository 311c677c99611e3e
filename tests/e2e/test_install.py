"""The chart, and configurations other than the one that `deploy` installs."""

from pathlib import Path

import pytest
import yaml
from harness import (
    CHART,
    ROOT,
    SANDBOXES,
    SYSTEM,
    apply,
    await_new_leader,
    get,
    helm,
    image_tag,
    kubectl,
    metric,
    outcome,
    restored,
    runner_pods,
    sh,
    stdout,
    unique,
    until,
    upgraded,
)
from test_runs import ONE_CALL


def test_default_values_refuse_every_run_and_say_how_to_enable_a_tier(tenant, api):
    with upgraded("--reset-values", "--set-string", f"images.tag={image_tag()}") as notes:
        assert "--set tiers.container.enabled=true" in notes
        for tier in [None, "process", "container", "kernel", "vm"]:
            assert outcome(tenant.run(ONE_CALL, tier, grantProfile=api.name)) == ("Refused", "ExecutionDisabled")
        until(lambda: runner_pods() == [])
    assert api.seen == []


def test_a_runtime_class_that_runs_runc_never_gives_kernel(tenant, api):
    impostor = unique("gvisor")
    apply({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": impostor}, "handler": "runc"})
    # With runc listed as a gVisor handler, only the probe inside the pod can tell.
    settings = f"tiers.kernel.runtimeClassName={impostor},tiers.kernel.handlers={{runc}}"
    with restored():
        helm("upgrade", "loadline", CHART, "--reuse-values", "--set", settings)
        # The old pool may still serve it. gVisor calls itself Linux 4.4.0.
        at_once = tenant.run("import os; print(os.uname().release)", "kernel", runtime="python")
        assert outcome(at_once) == ("Refused", "InsufficientIsolation") or stdout(at_once) == "4.4.0\n"
        await_new_leader()
        for tier in ["kernel", None]:
            run = tenant.run(ONE_CALL, tier, grantProfile=api.name)
            assert outcome(run) == ("Refused", "InsufficientIsolation")
            assert "does not run gVisor" in run["status"]["message"]
        assert (api.seen, metric("loadline_pool_failing", tier="kernel") > 0) == ([], True)
        assert tenant.run("1", "container")["status"]["isolation"] == "container"
    kubectl("delete", "runtimeclass", impostor)


def test_the_operator_loads_the_guest_that_its_image_has_compiled():
    pid = sh("pgrep", "--newest", "--full", "^/loadline-operator").stdout.strip()
    assert ".cwasm" in Path(f"/proc/{pid}/maps").read_text()


def test_two_renders_are_identical_and_the_chart_lints():
    everything = [f"--set=monitoring.{part}.enabled=true" for part in ["serviceMonitor", "alerts", "dashboard"]]
    first, second = (helm("template", "loadline", CHART, *everything).stdout for _ in range(2))
    assert first == second
    helm("lint", "--strict", CHART)


def test_the_crds_read_back_as_they_are_published():
    for path in (ROOT / "crds").glob("*.yaml"):
        published = yaml.safe_load(path.read_text())
        assert get("crd", published["metadata"]["name"])["spec"]["versions"] == published["spec"]["versions"]


@pytest.mark.parametrize(
    "request_",
    [
        "get secrets -n default",
        f"list secrets -n {SANDBOXES}",
        f"create pods -n {SYSTEM}",
        "create pods -n default",
        f"create pods --subresource=exec -n {SANDBOXES}",
        "create sandboxruns -n default",
        "patch grantprofiles",
        "patch namespaces",
    ],
)
def test_the_operator_has_no_right_that_it_does_not_need(request_):
    answer = kubectl(
        "auth", "can-i", *request_.split(), f"--as=system:serviceaccount:{SYSTEM}:loadline-operator", check=False
    )
    assert answer.stdout.strip() == "no"
