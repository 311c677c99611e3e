//! Memory: of a waiting pod, and of an operator with many finished runs stored.

use std::{fs, time::Duration};

use anyhow::{Context, ensure};
use serde_json::json;
use tokio::time::sleep;

use crate::{
    cluster::Cluster,
    load::per_second,
    process::output,
    specs::one_liner,
    table::{PACE, figure, millis, timed},
};

/// The processes of a runc pod are visible from the node.
fn newest(command: &str) -> anyhow::Result<f64> {
    Ok(output(&format!("pgrep --newest --full ^{command}"), "")?.trim().parse()?)
}

fn field(pid: f64, file: &str, name: &str) -> anyhow::Result<f64> {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}"))?;
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok());
    value.with_context(|| format!("no {name} in {file}"))
}

pub fn waiting_pod() -> anyhow::Result<()> {
    let guest = newest("/loadline-runner.javascript")?;
    let processes = [newest("/loadline-sidecar")?, field(guest, "status", "PPid:")?, guest];
    println!("\n| A waiting JavaScript pod on runc: sidecar, runner and guest | MiB |\n|---|--:|");
    for (title, name) in [
        ("Resident, with shared pages counted for each process", "Rss:"),
        ("With shared pages divided among the pool's pods", "Pss:"),
    ] {
        let kib = processes.iter().map(|&pid| field(pid, "smaps_rollup", name)).sum::<anyhow::Result<f64>>()?;
        println!("| {title} | {} |", figure(kib / 1024.0));
    }
    Ok(())
}

/// The most memory that the operator has had resident since it started, in MiB.
fn operator_peak() -> anyhow::Result<f64> {
    Ok(field(newest("/loadline-operator")?, "status", "VmHWM:")? / 1024.0)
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
