"""One table of behaviour, on every provider, through the loadline command."""

import json
import signal
import subprocess

import pytest
import yaml
from harness import LOADLINE, ROOT, sh, stdout, until

PROVIDERS = {
    "wasm": ("process", ["--local", "wasm"]),
    "operator-wasm": ("process", []),
    "docker-runc": ("container", ["--local", "docker"]),
    "docker-runsc": ("kernel", ["--local", "docker"]),
    "pod-runc": ("container", []),
    "pod-gvisor": ("kernel", []),
}
TABLE = yaml.safe_load((ROOT / "tests/behaviour.yaml").read_text())


def run_on(provider, manifest, *others):
    tier, flags = PROVIDERS[provider]
    documents = "".join(map(json.dumps, [manifest, *others]))
    done = sh(LOADLINE, "run", *flags, "--min-isolation", tier, "-o", "json", "-f", "-", stdin=documents, check=False)
    assert done.stdout, done.stderr
    run = json.loads(done.stdout)
    assert run["status"].get("isolation") == tier, run["status"]
    return run


def check_case(case, status, provider):
    result, expected = status["result"], case.get("result", {})
    assert status["reason"] == case.get("reason", "Completed"), (provider, case["code"], result)
    assert {field: result.get(field) for field in expected} == expected, (provider, case["code"])
    assert all(part in result["stderr"] for part in case.get("stderrHas", [])), (provider, result)


def containers():
    return sh("docker", "ps", "--all", "--quiet", "--filter", "label=loadline.dev/runtime").stdout.split()


@pytest.mark.parametrize("name", TABLE)
def test_javascript_behaves_alike_everywhere(tenant, name):
    case, digests = TABLE[name], set()
    for provider in PROVIDERS:
        status = run_on(
            provider,
            tenant.manifest(case["code"], timeoutSeconds=case.get("timeoutSeconds", 60), **case.get("spec", {})),
        )["status"]
        check_case(case, status, provider)
        digests.add(status["record"]["resultSha256"])
    assert len(digests) == 1
    assert containers() == []


@pytest.fixture(params=PROVIDERS)
def granted(request, tenant, api):
    return lambda code: run_on(request.param, tenant.manifest(code, grantProfile=api.name), *api.resources(tenant))


def test_host_gives_values_errors_and_chosen_headers(granted, api):
    run = granted("""
        console.log(await host.post("/orders", { name: "é" }));
        console.log((await host.request("GET", "/items?page=1")).headers.link);
        await host.get("/items/missing").catch((error) => console.log(error.status, error.body));
        await host.get("/items/a%20b"); await host.get("/items/caf%C3%A9");
        const show = (error) => console.log(error.status, error.body.split(" ", 5).join(" "));
        await host.get("/items/a%2Fb").catch(show);
        await host.del("/items/i-1").catch(show);
        await host.post("/orders", "x".repeat(9e6)).catch(show);
    """)
    assert stdout(run).splitlines() == [
        "{ received: { name: 'é' } }",
        "</items?page=2>; rel=next",
        "404 { error: 'no such item' }",
        "403 a path segment holds a",
        "403 the grant has no route",
        "413 the request is over this",
    ]
    assert api.paths() == ["/orders", "/items?page=1", "/items/missing", "/items/a%20b", "/items/caf%C3%A9"]
    assert (run["status"]["calls"]["total"], run["status"]["calls"]["denied"]) == (8, 3)


def test_a_response_is_not_bent_by_parsing(granted):
    code = """
        console.log(await host.get("/items/long-id"), [await host.get("/items/version")]);
        console.log((await host.request("GET", "/items/binary")).bytes, (await host.routes()).routes[0]);
    """
    assert stdout(granted(code)).splitlines() == [
        "{ id: '1234567890123456789', size: 0.30000000000000004 } [ '1.10' ]",
        "Uint8Array(2) [ 255, 0 ] { query: [ 'page' ], route: 'GET /items' }",
    ]


def test_256_calls_at_once_succeed_and_the_next_never_arrives(granted, api):
    run = granted("""
        const calls = Array.from({ length: 257 }, (_, index) => host.get(`/items/${index}`));
        const settled = await Promise.allSettled(calls);
        console.log(settled.findIndex((call) => call.status === "rejected"), settled[256].reason.status);
    """)
    assert stdout(run) == "256 429\n"
    assert sorted(api.paths()) == sorted(f"/items/{index}" for index in range(256))


def test_large_bodies_cross_both_ways_at_once(granted):
    code = """
        const sent = "é".repeat(400000);
        const answers = await Promise.all(Array.from({ length: 12 }, () => host.post("/orders", sent)));
        console.log(answers.every((answer) => answer.received === sent));
    """
    assert stdout(granted(code)) == "true\n"


def test_a_full_window_of_large_calls_keeps_moving(granted):
    code = """
        const sent = "y".repeat(60000);
        console.log((await Promise.all(Array.from({ length: 200 }, () => host.post("/orders", sent)))).length);
    """
    assert stdout(granted(code)) == "200\n"


@pytest.mark.parametrize("provider", PROVIDERS)
def test_random_numbers_differ_between_runs(tenant, provider):
    assert len({stdout(run_on(provider, tenant.manifest("console.log(Math.random())"))) for _ in range(2)}) == 2


@pytest.mark.parametrize("provider", ["docker-runc", "docker-runsc", "pod-runc"])
@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_command_leaves_no_container(tenant, api, provider, interruption, tmp_path):
    tier, flags = PROVIDERS[provider]
    manifest = tenant.manifest('host.get("/items"); for (;;) {}', tier, grantProfile=api.name, timeoutSeconds=300)
    (tmp_path / "run.yaml").write_text(yaml.safe_dump_all([manifest, *api.resources(tenant)]))
    command = subprocess.Popen([LOADLINE, "run", *flags, "-f", tmp_path / "run.yaml"])
    until(api.paths)
    assert len(containers()) == (1 if flags else 0)
    command.send_signal(interruption)
    if interruption == signal.SIGINT:
        assert (command.wait(), containers()) == (130, [])
    else:
        command.wait()
        until(lambda: not containers())
    tenant.kubectl("delete", "sandboxruns", "--all")


def test_doctor_shows_each_tier_with_its_evidence(tenant):
    lines = sh(LOADLINE, "doctor", "-n", tenant.name).stdout.splitlines()
    verdicts = [line.split()[:2] for line in lines if line.startswith(" ") and "vm:" not in line]
    assert verdicts == [[tier, "works"] for tier in ["process", "container", "kernel"] * 2]
    assert sum("kernelLog: gVisor" in line for line in lines) == 2


def test_it_is_a_kubectl_plugin(tenant, tmp_path, monkeypatch):
    (tmp_path / "kubectl-loadline").symlink_to(LOADLINE)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    assert sh("kubectl", "loadline", "run", "-n", tenant.name, ROOT / "examples/hello.js").stdout.endswith("42\n")
