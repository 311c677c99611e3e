//! Loadline's operator. It watches and writes; the decisions are in `loadline-sandbox` and `loadline-broker`.
//!
//! A process leads at most once. When it is told to stop, or loses the Lease, it starts no more runs, lets those under
//! way finish, and exits.

mod cache;
mod config;
mod context;
mod expiry;
mod metrics;
mod peers;
mod profiles;
mod report;
mod runs;
mod server;
mod site;
mod watch;

use std::{sync::Arc, time::Duration};

use anyhow::Context as _;
use config::Config;
use context::Context;
use kube_lease_manager::LeaseManagerBuilder;
use metrics::Metrics;
use tokio::{
    signal::unix::{SignalKind, signal},
    task::JoinSet,
    time::{sleep, timeout},
};
use tracing_subscriber::{filter::Targets, prelude::*};

const LEASE: &str = "loadline-operator";
const LEASE_SECONDS: u64 = 10;
const LEASE_RENEWAL_MARGIN_SECONDS: u64 = 6;
const REAP_INTERVAL: Duration = Duration::from_secs(5);
/// For tidying up, which must not hold up an exit while the API server is away.
const TIDY_PATIENCE: Duration = Duration::from_secs(5);

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    // Libraries log objects that they cannot parse, and those hold code and output.
    let ours = Targets::new().with_target("loadline", tracing::Level::INFO);
    tracing_subscriber::fmt().json().flatten_event(true).with_target(false).finish().with(ours).init();

    let config = Config::load(&std::env::args().nth(1).context("usage: loadline-operator CONFIG.yaml")?)?;
    let mut terminate = signal(SignalKind::terminate())?;
    let client = kube::Client::try_default().await?;
    let metrics = Arc::new(Metrics::new()?);
    let (context, pools) = Context::new(client.clone(), &config, metrics.clone())?;

    let lease = LeaseManagerBuilder::new(client, LEASE).with_identity(&context.peers.me).with_duration(LEASE_SECONDS);
    let lease = lease
        .with_namespace(context.client.default_namespace())
        .with_grace(LEASE_RENEWAL_MARGIN_SECONDS)
        .build()
        .await?;
    let (mut is_leader, leasing) = lease.watch().await;
    tokio::spawn(server::serve(server::listen(config.metrics_port).await?, context.clone()));
    tracing::info!(operator = context.peers.me, version = env!("CARGO_PKG_VERSION"), "waiting for the Lease");
    tokio::select! {
        elected = is_leader.wait_for(|&leads| leads) => drop(elected?),
        _ = terminate.recv() => return Ok(()),
    }

    tracing::info!("leading");
    let (mut leading, mut until_exit) = (JoinSet::new(), JoinSet::new());
    until_exit.spawn(context.fleet.clone().watch());
    until_exit.spawn(cache::keep(context.clone()));
    until_exit.spawn(runs::dispatch(context.clone()));
    // A predecessor's pods go before ours come, so that restarts never pile them up.
    reap(&context).await;
    pools.into_iter().for_each(|pool| drop(leading.spawn(pool)));
    leading.spawn(profiles::report(context.clone()));
    leading.spawn(expiry::collect(context.clone()));
    leading.spawn(keep_reaping(context.clone()));
    metrics.leader.set(1);
    tokio::select! {
        _ = terminate.recv() => tracing::info!("told to stop"),
        _ = is_leader.wait_for(|&leads| !leads) => tracing::warn!("lost the Lease"),
        _ = leading.join_next() => tracing::error!("a controller stopped"),
        _ = until_exit.join_next() => tracing::error!("a controller stopped"),
    }

    context.draining.cancel();
    metrics.leader.set(0);
    leading.shutdown().await;
    let _ = timeout(TIDY_PATIENCE, context.fleet.settle()).await;
    drop(is_leader);
    let _ = timeout(TIDY_PATIENCE, leasing).await;
    context.tasks.close();
    context.tasks.wait().await;
    let _ = timeout(TIDY_PATIENCE, context.fleet.settle()).await;
    tracing::info!("drained");
    Ok(())
}

async fn reap(context: &Context) {
    if let Err(error) = context.fleet.reap(async |owner| context.peers.is_gone(&owner).await).await {
        tracing::warn!(cause = watch::brief(&error), "cannot list runner pods");
    }
}

async fn keep_reaping(context: Arc<Context>) {
    loop {
        sleep(REAP_INTERVAL).await;
        reap(&context).await;
    }
}
