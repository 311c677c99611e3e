//! From create to result, through the API.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    baselines::{BarePods, Jobs, ThreeWrites},
    cluster::{Cluster, output},
    local::LOADLINE,
    table::{Samples, figure, heading, timed},
};

const POD_TIERS: [&str; 2] = ["container", "kernel"];
const WARM_SAMPLES: usize = 12;
/// A machine that has been idle answers more slowly, so the floor is paced as the runs are.
const PACE: Duration = Duration::from_millis(100);

pub fn one_liner(tier: &str) -> Value {
    json!({"minimumIsolation": tier, "code": "console.log(6 * 7)"})
}

pub async fn warm(cluster: &Cluster) -> anyhow::Result<()> {
    let three_writes = ThreeWrites::new(cluster)?;
    let largest = |tier| json!({"minimumIsolation": tier, "code": format!("{}console.log(6 * 7)", "void [1, 2, 3];\n".repeat(8190))});
    for (title, spec) in [("One line", &one_liner as &dyn Fn(&'static str) -> Value), ("128 KiB of code", &largest)] {
        heading(&format!("{title}, one at a time, warm pool"));
        let floor = paced(async || three_writes.once(spec("process")).await).await?;
        floor.print("Three writes (baseline)", &floor);
        for tier in ["process", "container", "kernel"] {
            let samples = Samples::take(WARM_SAMPLES, async || {
                if tier == "process" {
                    sleep(PACE).await
                } else {
                    cluster.rest().await?
                }
                timed(cluster.answer(spec(tier))).await
            });
            samples.await?.print(&format!("JavaScript, {tier}"), &floor);
        }
    }
    Ok(())
}

pub async fn runtimes(cluster: &Cluster) -> anyhow::Result<()> {
    heading("One line of Python");
    let three_writes = ThreeWrites::new(cluster)?;
    let floor = paced(async || three_writes.once(one_liner("process")).await).await?;
    floor.print("Three writes (baseline)", &floor);
    let loadline = |arguments: &str| {
        output(LOADLINE, &format!("session {arguments} -n {}", cluster.namespace).split(' ').collect::<Vec<_>>(), "")
    };
    for tier in POD_TIERS {
        let fresh = Samples::take(6, async || {
            cluster.rest().await?;
            timed(cluster.answer(json!({"minimumIsolation": tier, "runtime": "python", "code": "print(6 * 7)"}))).await
        });
        fresh.await?.print(&format!("A fresh sandbox, warm pool, {tier}"), &floor);
        loadline(&format!("open {tier} --runtime python --min-isolation {tier}"))?;
        cluster.rest().await?;
        paced(async || cluster.answer(json!({"session": tier, "code": "print(6 * 7)"})).await)
            .await?
            .print(&format!("A session's run, {tier}"), &floor);
        loadline(&format!("close {tier}"))?;
    }
    Ok(())
}

pub async fn paced<T>(work: impl AsyncFn() -> anyhow::Result<T>) -> anyhow::Result<Samples> {
    let sample = async || {
        sleep(PACE).await;
        timed(work()).await
    };
    Samples::take(40, sample).await
}

/// The pool is emptied by runs that then stay in it, and the next run waits for a pod that starts after it.
pub async fn cold(cluster: &Cluster) -> anyhow::Result<()> {
    let jobs = Jobs::new(cluster);
    for tier in POD_TIERS {
        heading(&format!("One line, empty pool, {tier}"));
        let job = Samples::take(5, async || timed(jobs.once(tier)).await).await?;
        job.print("A Job (baseline)", &job);
        let samples = Samples::take(5, async || {
            cluster.rest().await?;
            futures::future::try_join_all((0..4).map(|_| cluster.answer(one_liner(tier)))).await?;
            timed(cluster.answer(one_liner(tier))).await
        });
        samples.await?.print("JavaScript", &job);
    }
    Ok(())
}

async fn per_second<T>(count: usize, at_once: usize, work: impl AsyncFn() -> anyhow::Result<T>) -> anyhow::Result<f64> {
    let all = stream::iter(0..count).map(|_| work()).buffer_unordered(at_once).try_for_each(async |_| Ok(()));
    Ok(count as f64 / timed(all).await?.as_secs_f64())
}

pub async fn rates(cluster: &Cluster) -> anyhow::Result<()> {
    println!("\n| Sustained | Runs a second | Baseline | Its rate | Ratio |\n|---|--:|---|--:|--:|");
    let print = |name: &str, ours: f64, baseline: &str, theirs: f64| {
        println!("| {name} | {} | {baseline} | {} | {} |", figure(ours), figure(theirs), figure(ours / theirs));
    };
    let (three_writes, jobs, pods) = (ThreeWrites::new(cluster)?, Jobs::new(cluster), BarePods::new(cluster));
    let floor = per_second(1000, 16, async || three_writes.once(one_liner("process")).await).await?;
    print(
        "process",
        per_second(1000, 16, async || cluster.answer(one_liner("process")).await).await?,
        "Three writes",
        floor,
    );
    for tier in POD_TIERS {
        cluster.rest().await?;
        let (name, baseline) = match tier {
            "container" => ("Jobs", per_second(64, 32, async || jobs.once(tier).await).await?),
            _ => ("Bare pods", per_second(64, 16, async || pods.once(tier).await).await?),
        };
        sleep(Duration::from_secs(5)).await;
        // The first four find a warm pod, so they are not counted.
        let ours = per_second(68, 32, async || cluster.answer(one_liner(tier)).await).await? * 64.0 / 68.0;
        print(&format!("{tier}, pool drained"), ours, name, baseline);
    }
    Ok(())
}
