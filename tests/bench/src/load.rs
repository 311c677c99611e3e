//! Many runs: at a steady rate, in a burst, and as fast as they will go.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use serde_json::json;
use tokio::time::sleep;

use crate::{
    baselines::{BarePods, Jobs, ThreeWrites},
    cluster::Cluster,
    specs::{POD_TIERS, one_liner},
    table::{Sample, figure, print, timed},
};

/// For the node to remove what a baseline has left.
const SETTLE: Duration = Duration::from_secs(10);

/// Each begins on time, whether or not those before it have ended.
async fn spaced(count: u32, gap: Duration, sample: impl AsyncFn() -> Sample) -> anyhow::Result<Vec<Duration>> {
    let in_turn = async |turn| {
        sleep(gap * turn).await;
        sample().await
    };
    try_join_all((0..count).map(in_turn)).await
}

pub async fn per_second(count: usize, at_once: usize, sample: impl AsyncFn() -> Sample) -> anyhow::Result<f64> {
    let all = stream::iter(0..count).map(|_| sample()).buffer_unordered(at_once).try_for_each(async |_| Ok(()));
    Ok(count as f64 / timed(all).await?.as_secs_f64())
}

pub async fn steady(cluster: &Cluster) -> anyhow::Result<()> {
    let three_writes = ThreeWrites::new(cluster)?;
    // Each rate is under half of what the node sustains.
    for (tier, count, gap_millis) in [("process", 100, 100), ("container", 15, 2000), ("kernel", 12, 4000)] {
        let (spec, gap) = (one_liner("javascript", tier), Duration::from_millis(gap_millis));
        // The floor is sampled halfway between the runs, on a node that is as busy.
        let floor = async {
            sleep(gap / 2).await;
            spaced(count, gap, async || three_writes.once(&spec).await).await
        };
        let (floor, ours) = tokio::try_join!(floor, spaced(count, gap, async || cluster.answer(&spec).await))?;
        let rows = [("Three writes".into(), floor), ("`javascript`".into(), ours)];
        print(&format!("One every {gap:?} at {tier}, warm pool"), rows);
        cluster.rest().await?;
    }
    Ok(())
}

pub async fn burst(cluster: &Cluster) -> anyhow::Result<()> {
    let jobs = Jobs::new(cluster);
    for tier in POD_TIERS {
        let baseline = spaced(16, Duration::ZERO, async || jobs.once(tier).await).await?;
        sleep(SETTLE).await;
        let ours = spaced(16, Duration::ZERO, async || cluster.answer(&one_liner("javascript", tier)).await).await?;
        print(
            &format!("16 at once at {tier}, 4 of them warm"),
            [("Jobs".into(), baseline), ("`javascript`".into(), ours)],
        );
        cluster.rest().await?;
    }
    Ok(())
}

fn print_rates(title: &str, rows: &[(&str, f64)]) {
    println!("\n| {title} | A second | ÷ first row |\n|---|--:|--:|");
    rows.iter().for_each(|(name, rate)| println!("| {name} | {} | {} |", figure(*rate), figure(rate / rows[0].1)));
}

pub async fn rate(cluster: &Cluster) -> anyhow::Result<()> {
    let (three_writes, spec) = (ThreeWrites::new(cluster)?, one_liner("javascript", "process"));
    let ours = async || per_second(1000, 16, async || cluster.answer(&spec).await).await;
    let mut rows = vec![];
    let unsigned = async {
        rows.push(("Three writes", per_second(1000, 16, async || three_writes.once(&spec).await).await?));
        rows.push(("`javascript`", ours().await?));
        Ok(())
    };
    cluster.with_values(json!({"attester": {"enabled": false}}), unsigned).await?;
    cluster.rest().await?;
    cluster.signed().await?;
    rows.push(("`javascript`, with the attester's fourth write", ours().await?));
    print_rates("Sustained at process, 16 at once", &rows);
    cluster.signed().await
}

pub async fn drained(cluster: &Cluster) -> anyhow::Result<()> {
    const COUNT: usize = 40;
    let (jobs, pods) = (Jobs::new(cluster), BarePods::new(cluster));
    for tier in POD_TIERS {
        let mut rows = vec![];
        if tier == "container" {
            rows.push(("Jobs", per_second(COUNT, 16, async || jobs.once(tier).await).await?));
            sleep(SETTLE).await;
        }
        rows.push(("Bare pods of two containers", per_second(COUNT, 16, async || pods.once(tier).await).await?));
        sleep(SETTLE).await;
        // The first four find a warm pod, so they are not counted.
        let all = per_second(COUNT + 4, 16, async || cluster.answer(&one_liner("javascript", tier)).await).await?;
        rows.push(("`javascript`", all * COUNT as f64 / (COUNT + 4) as f64));
        print_rates(&format!("Sustained at {tier}, pool drained, 16 at once"), &rows);
        cluster.rest().await?;
    }
    Ok(())
}
