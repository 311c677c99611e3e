//! Memory: of a waiting pod, and of an operator with many finished runs stored.

use std::{fs, time::Duration};

use anyhow::{Context, ensure};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    cluster::Cluster,
    load::per_second,
    process::output,
    specs::one_liner,
    table::{PACE, figure, millis, timed},
};

/// As the kubelet reports it, which is what `kubectl top` shows.
pub fn waiting_pod() -> anyhow::Result<()> {
    let summary: Value =
        serde_json::from_str(&output("kubectl get --raw /api/v1/nodes/node/proxy/stats/summary", "")?)?;
    println!("\n| A waiting JavaScript pod | Working set, MiB |\n|---|--:|");
    for (tier, what) in [("container", "Sidecar and runner on runc"), ("kernel", "The whole pod on gVisor")] {
        let is_ours = |pod: &&Value| {
            pod["podRef"]["name"].as_str().is_some_and(|name| name.starts_with(&format!("javascript-{tier}")))
        };
        let bytes = |part: &Value| part["memory"]["workingSetBytes"].as_u64().unwrap_or(0);
        let pods = summary["pods"].as_array().into_iter().flatten().filter(is_ours);
        let largest = pods.map(|pod| match tier {
            "container" => pod["containers"].as_array().into_iter().flatten().map(bytes).sum(),
            _ => bytes(pod),
        });
        println!("| {what} | {} |", figure(largest.max().context("no pod is waiting")? as f64 / 1048576.0));
    }
    Ok(())
}

/// The most memory that the operator has had resident since it started, in MiB. Its process is visible from the node.
fn operator_peak() -> anyhow::Result<f64> {
    let pid = output("pgrep --newest --full ^/loadline-operator", "")?;
    let status = fs::read_to_string(format!("/proc/{}/status", pid.trim()))?;
    let kib =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next()?.parse::<f64>().ok());
    Ok(kib.context("no VmHWM")? / 1024.0)
}

pub async fn stored(cluster: &Cluster) -> anyhow::Result<()> {
    println!("\n| Finished runs of 16 KiB | Operator's peak MiB | After a restart | A new run, p50 ms |");
    println!("|--:|--:|--:|--:|");
    let restart = async || {
        output("kubectl -n loadline-system delete pod -l app.kubernetes.io/component=operator", "")?;
        cluster.rest().await
    };
    // With a TTL, which makes the operator read each one as it starts.
    let spec = json!({"minimumIsolation": "process", "code": "console.log('x'.repeat(16383))", "ttlSecondsAfterFinished": 9999});
    let fill = async || {
        ensure!(cluster.run(&spec).await?.len() == 16 << 10);
        Ok(())
    };
    restart().await?;
    for (more, total) in [(0, 0), (1000, 1000), (9000, 10_000)] {
        per_second(more, 16, async || timed(fill()).await).await?;
        cluster.signed().await?;
        let before = operator_peak()?;
        restart().await?;
        // The operator reads them all in this time.
        sleep(Duration::from_millis(3000 + 2 * total)).await;
        let mut times = vec![];
        for _ in 0..60 {
            sleep(PACE).await;
            times.push(cluster.answer(&one_liner("javascript", "process")).await?);
        }
        let figures = [before, operator_peak()?, millis(&mut times, 50)].map(figure).join(" | ");
        println!("| {total} | {figures} |");
    }
    Ok(())
}
