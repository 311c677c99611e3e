//! `loadline-bench [SECTION...]` prints tables of timings, each beside a baseline from the same run. Every answer is
//! checked. `make bench` runs it inside the test cluster's network.

mod baselines;
mod calls;
mod cluster;
mod interfaces;
mod local;
mod runs;
mod stored;
mod table;

use anyhow::bail;
use cluster::Cluster;

const SECTIONS: [&str; 9] = ["local", "warm", "runtimes", "interfaces", "calls", "cold", "rates", "verify", "stored"];

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let asked: Vec<_> = std::env::args().skip(1).collect();
    let sections = if asked.is_empty() { SECTIONS.map(String::from).into() } else { asked };
    let cluster = Cluster::enter().await?;
    let measured = async {
        for section in sections {
            cluster.rest().await?;
            match section.as_str() {
                "local" => local::measure().await?,
                "warm" => runs::warm(&cluster).await?,
                "runtimes" => runs::runtimes(&cluster).await?,
                "interfaces" => interfaces::measure(&cluster).await?,
                "verify" => stored::verify().await?,
                "stored" => stored::measure(&cluster).await?,
                "calls" => calls::measure(&cluster).await?,
                "cold" => runs::cold(&cluster).await?,
                "rates" => runs::rates(&cluster).await?,
                _ => bail!("the sections are: {}", SECTIONS.join(", ")),
            }
        }
        Ok(())
    };
    let measured = measured.await;
    cluster.leave().await?;
    measured
}
