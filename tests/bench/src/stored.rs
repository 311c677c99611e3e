//! What many finished runs cost: the operator's memory, a new run's time, and verifying their records.

use std::{fs, time::Duration};

use anyhow::{Context, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use tokio::time::sleep;

use crate::{
    cluster::{Cluster, output},
    local::LOADLINE,
    runs::{one_liner, paced},
    table::{Samples, figure, heading, timed},
};

const ATTEST: &str = "dist/image/loadline-attest";

/// The most memory that the operator has had resident since it started, in MiB.
fn operator_peak() -> anyhow::Result<f64> {
    let pid = output("pgrep", &["--newest", "--full", "^/loadline-operator"], "")?;
    let status = fs::read_to_string(format!("/proc/{}/status", pid.trim()))?;
    let kib =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse::<f64>().ok());
    Ok(kib.context("no VmHWM")? / 1024.0)
}

pub async fn measure(cluster: &Cluster) -> anyhow::Result<()> {
    println!(
        "\n| Finished runs of 16 KiB | Operator's peak MiB | After a restart | A new run, p50 ms |\n|--:|--:|--:|--:|"
    );
    // With a TTL, which makes the operator read each one as it starts.
    let spec = json!({"minimumIsolation": "process", "code": "console.log('x'.repeat(16383))", "ttlSecondsAfterFinished": 9999});
    for (more, total) in [(0, 0), (1000, 1000), (9000, 10_000)] {
        stream::iter(0..more)
            .map(|_| cluster.run(spec.clone()))
            .buffer_unordered(16)
            .try_for_each(async |_| Ok(()))
            .await?;
        let before = operator_peak()?;
        output(
            "kubectl",
            &["-n", "loadline-system", "delete", "pod", "-l", "app.kubernetes.io/component=operator"],
            "",
        )?;
        cluster.rest().await?;
        let unsigned = format!(
            "/apis/loadline.dev/v1alpha1/namespaces/{}/sandboxruns?limit=1&fieldSelector=status.attestation.payloadType=",
            cluster.namespace
        );
        while !output("kubectl", &["get", "--raw", &unsigned], "")?.contains(r#""items":[]"#) {
            sleep(Duration::from_secs(2)).await;
        }
        sleep(Duration::from_secs(3)).await;
        let new_run = paced(async || cluster.answer(one_liner("process")).await).await?.millis(50);
        println!("| {total} | {} | {} | {} |", figure(before), figure(operator_peak()?), figure(new_run));
    }
    Ok(())
}

pub async fn verify() -> anyhow::Result<()> {
    let folder = output("mktemp", &["-d"], "")?.trim().to_owned();
    let [private, public, runs, bundle] =
        ["key.pem", "key.pub", "runs.json", "bundle.jsonl"].map(|name| format!("{folder}/{name}"));
    let resource = |kind, metadata, spec| {
        json!({"apiVersion": "loadline.dev/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec}).to_string()
    };
    fs::write(&runs, resource("SandboxRun", json!({}), one_liner("process")).repeat(10_000))?;
    fs::write(&runs, output(LOADLINE, &["run", "--local", "wasm", "-o", "json", "-f", &runs], "")?)?;
    output(ATTEST, &["keygen", "--private", &private, "--public", &public], "")?;
    fs::write(&bundle, output(ATTEST, &["sign", "--key", &private, &runs], "")?)?;

    heading("Verifying");
    let once = async || {
        ensure!(output(ATTEST, &["verify", "--key", &public, &bundle], "")?.contains("runs: 10000,"));
        Ok(())
    };
    let samples = Samples::take(3, async || timed(once()).await).await?;
    samples.print("A bundle of 10,000 runs", &samples);
    Ok(fs::remove_dir_all(folder)?)
}
