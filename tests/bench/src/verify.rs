//! Verifying many signed records.

use std::{fs, time::Duration};

use anyhow::ensure;

use crate::{
    process::{LOADLINE, output},
    specs::{one_liner, resource},
    table::{Race, timed},
};

const ATTEST: &str = "dist/image/loadline-attest";

pub async fn measure() -> anyhow::Result<()> {
    let folder = output("mktemp -d", "")?.trim().to_owned();
    let [private, public, runs, bundle] =
        ["key.pem", "key.pub", "runs.json", "bundle.jsonl"].map(|name| format!("{folder}/{name}"));
    let spec = one_liner("javascript", "process");
    let manifests: String =
        (0..10_000).map(|number| resource("SandboxRun", &format!("run-{number}"), &spec).to_string()).collect();
    fs::write(&runs, manifests)?;
    fs::write(&runs, output(&format!("{LOADLINE} run --local wasm -o json -f {runs}"), "")?)?;
    output(&format!("{ATTEST} keygen --private {private} --public {public}"), "")?;
    fs::write(&bundle, output(&format!("{ATTEST} sign --key {private} {runs}"), "")?)?;

    let verify = async || {
        ensure!(output(&format!("{ATTEST} verify --key {public} {bundle}"), "")?.contains("runs: 10000,"));
        Ok(())
    };
    let mut race = Race::default();
    race.row("A bundle of 10,000 runs", async || timed(verify()).await);
    race.run("`loadline-attest verify`", 3, Duration::ZERO).await?;
    Ok(fs::remove_dir_all(&folder)?)
}
