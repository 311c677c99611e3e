//! Runs with no cluster.

use std::time::Duration;

use anyhow::ensure;
use loadline::{
    backend::{Backend, Control, LocalProvider, Target},
    manifests::Manifests,
};
use loadline_api::{RunSpec, SandboxRun};
use tokio_util::sync::CancellationToken;

use crate::{
    process::{LOADLINE, answer},
    table::{Race, timed},
};

const CODE: &str = "console.log(6 * 7)";

pub async fn measure() -> anyhow::Result<()> {
    let wasm = format!("{LOADLINE} run --local wasm examples/hello.js");
    // The first start compiles the engine.
    answer(&wasm, "").await?;
    let mut race = Race::default();
    race.row("`node hello.js`", async || timed(answer("node examples/hello.js", "")).await);
    race.row("`loadline run --local wasm`", async || timed(answer(&wasm, "")).await);
    race.run("One line, no cluster", 100, Duration::ZERO).await?;

    for (tier, runtime) in [("container", "runc"), ("kernel", "runsc")] {
        let plain = format!("docker run --rm --network none --runtime {runtime} localhost/busybox:test /bin/echo 42");
        let ours = format!("{LOADLINE} run --local docker --min-isolation {tier} -");
        let mut race = Race::default();
        race.row("`docker run --rm` of `echo`", async || timed(answer(&plain, "")).await);
        race.row("`loadline run --local docker`", async || timed(answer(&ours, CODE)).await);
        race.run(&format!("One line, Docker with {runtime}"), 15, Duration::ZERO).await?;
    }
    Ok(())
}

pub async fn embedded() -> anyhow::Result<()> {
    let backend =
        Backend::open(&Target { local: Some(LocalProvider::Wasm), ..Target::default() }, Manifests::default()).await?;
    let control = Control { cancelled: &CancellationToken::new(), waiting: &|_| {} };
    let once = async || {
        let run = SandboxRun::new("bench", RunSpec { code: Some(CODE.into()), ..RunSpec::default() });
        let run = backend.run(run, &control).await?;
        ensure!(run.status.and_then(|status| status.result?.output.stdout).as_deref() == Some("42\n"));
        Ok(())
    };
    once().await?;
    let mut race = Race::default();
    race.row("Admitted, run, recorded and checked", async || timed(once()).await);
    race.run("One line at process, inside a live process", 5000, Duration::ZERO).await
}
