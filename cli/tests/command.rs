//! The built command, on the provider that needs nothing installed.

#![cfg(test)]

use std::{
    collections::BTreeMap,
    fs,
    io::Write,
    process::{Command, Output, Stdio},
};

use serde::Deserialize;
use serde_json::{Value, json};

fn loadline(arguments: &str, input: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_loadline"));
    command.args(arguments.split(' ')).current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
    command.env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR"));
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    child.wait_with_output().unwrap()
}

fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap()
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Case {
    code: String,
    #[serde(default)]
    spec: serde_json::Map<String, Value>,
    timeout_seconds: Option<u64>,
    reason: Option<String>,
    #[serde(default)]
    result: BTreeMap<String, Value>,
    #[serde(default)]
    stderr_has: Vec<String>,
}

#[test]
fn javascript_behaves_as_the_table_says() {
    for (name, case) in
        serde_yaml::from_str::<BTreeMap<String, Case>>(include_str!("../../tests/behaviour.yaml")).unwrap()
    {
        let mut spec = Value::from(case.spec);
        (spec["code"], spec["timeoutSeconds"]) = (case.code.into(), case.timeout_seconds.unwrap_or(60).into());
        let output = loadline("run --local wasm -o json -f -", &manifest(spec));
        let status = &serde_json::from_slice::<Value>(&output.stdout).unwrap()["status"];
        let stderr = status["result"]["stderr"].as_str().unwrap_or_default();
        assert_eq!(status["reason"], case.reason.as_deref().unwrap_or("Completed"), "{name}: {stderr}");
        case.result.iter().for_each(|(field, value)| assert_eq!(&status["result"][field], value, "{name}: {field}"));
        case.stderr_has.iter().for_each(|part| assert!(stderr.contains(part), "{name}: {stderr}"));
    }
}

#[test]
fn output_and_the_exit_code_pass_through() {
    let output =
        loadline("run --local wasm -", "console.log('\\x1b[1mout'); console.error('err'); process.exitCode = 7");
    assert_eq!((text(&output.stdout), output.status.code()), ("\x1b[1mout\n", Some(7)));
    assert!(text(&output.stderr).starts_with("err\nloadline: ") && text(&output.stderr).contains("Failed at process"));
}

#[test]
fn only_a_refusal_exits_with_125() {
    let refused = loadline("run --local wasm --min-isolation container -", "console.log(1)");
    assert_eq!((text(&refused.stdout), refused.status.code()), ("", Some(125)));
    assert!(text(&refused.stderr).contains("InsufficientIsolation"));
    assert_eq!(loadline("run --local wasm -", "process.exit(125)").status.code(), Some(1));
}

fn manifest(spec: Value) -> String {
    json!({"apiVersion": "loadline.dev/v1alpha1", "kind": "SandboxRun", "metadata": {}, "spec": spec}).to_string()
}

#[test]
fn a_flag_never_lowers_a_manifests_floor() {
    let run = manifest(json!({"code": "1", "minimumIsolation": "kernel"}));
    assert_eq!(loadline("run --local wasm --min-isolation process -f -", &run).status.code(), Some(125));
    assert_eq!(loadline("run --local wasm -f -", &(run + &manifest(json!({"code": "1"})))).status.code(), Some(1));
}

#[test]
fn runs_in_one_process_share_no_state_and_no_random_numbers() {
    let run = manifest(json!({"code": "console.log(typeof left, Math.random()); globalThis.left = 1"}));
    let output = loadline("run --local wasm -f -", &run.repeat(20));
    let lines: std::collections::BTreeSet<_> = text(&output.stdout).lines().collect();
    assert!(lines.len() == 20 && lines.iter().all(|line| line.starts_with("undefined 0.")), "{lines:?}");
}

#[test]
fn a_session_keeps_its_variables_through_errors_and_exits() {
    let session =
        json!({"apiVersion": "loadline.dev/v1alpha1", "kind": "SandboxSession", "metadata": {"name": "s"}, "spec": {}});
    let cells = [
        "const a = 1; class B {}",
        "const a = 2; class B {}; a",
        "null.x",
        "setInterval(() => console.log('left'), 1); process.exit(3)",
        "[a, await 'x']",
    ];
    let runs = cells.map(|code| manifest(json!({"code": code, "session": "s"}))).concat();
    assert_eq!(text(&loadline("run --local wasm -f -", &format!("{session}{runs}")).stdout), "2\n[ 2, 'x' ]\n");
}

#[test]
fn a_replay_tells_the_same_from_the_different_and_leaves_grants_alone() {
    let replay = |flags: &str, code: &str| {
        let run = loadline(&format!("run --local wasm -o json {flags}-"), code).stdout;
        let replayed = loadline("replay --local wasm -f -", text(&run));
        (text(&replayed.stdout).split(": ").nth(1).unwrap().to_owned(), replayed.status.code().unwrap())
    };
    assert_eq!(replay("", "console.log(1)"), ("same".into(), 0));
    assert_eq!(replay("", "console.log(Math.random())"), ("different".into(), 1));
    assert_eq!(replay("-f examples/advisor/profile.yaml --profile inventory ", "1"), ("not replayed".into(), 1));
}

#[test]
fn a_report_shows_output_as_text_and_notices_tampering() {
    let run = loadline("run --local wasm -o yaml -", "console.log('<script>alert(1)</script>')").stdout;
    let page = loadline("report -f -", text(&run)).stdout;
    assert!(
        text(&page).contains("alert(1)") && !text(&page).contains("<script") && !text(&page).contains("Do not trust")
    );
    let page = loadline("report -f -", &text(&run).replace("exitCode: 0", "exitCode: 1")).stdout;
    assert!(text(&page).contains("Do not trust this run: the record&#39;s resultSha256"));
}

#[test]
fn profile_check_prints_the_digest_that_a_record_holds() {
    let checked = loadline("profile check examples/advisor/profile.yaml", "").stdout;
    let run = loadline("run --local wasm -f examples/advisor/profile.yaml --profile inventory -o json -", "1").stdout;
    let run: Value = serde_json::from_slice(&run).unwrap();
    assert_eq!(text(&checked), format!("{}  inventory\n", run["status"]["record"]["grantSha256"].as_str().unwrap()));

    let profile = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/advisor/profile.yaml")).unwrap();
    let broken = loadline("profile check -", &profile.replace("route: GET /items/*", "route: GET /items/{id}"));
    assert!(broken.status.code() == Some(1) && text(&broken.stderr).contains("as a *"));
    let misspelt = loadline(
        "profile check -",
        &profile.replace("allowedNamespaces: [default]", "namespaceSelector: {matchLabel: {a: b}}"),
    );
    assert!(text(&misspelt.stderr).contains("unknown field spec.namespaceSelector.matchLabel"), "{misspelt:?}");
}

#[test]
fn it_has_a_version_and_completions() {
    assert!(text(&loadline("--version", "").stdout).contains(env!("CARGO_PKG_VERSION")));
    assert!(text(&loadline("completions bash", "").stdout).contains("--min-isolation"));
}
