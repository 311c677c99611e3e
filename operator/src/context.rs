//! What the controllers share.

use std::sync::Arc;

use kube::Client;
use loadline_sandbox::providers::pod::Fleet;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    cache::Cache,
    config::{Config, Limits},
    metrics::Metrics,
    peers::Peers,
    profiles::Findings,
    site::{PoolTasks, Site},
};

pub struct Context {
    pub client: Client,
    pub limits: Limits,
    pub peers: Peers,
    pub fleet: Arc<Fleet>,
    pub site: Site,
    pub cache: Cache,
    pub findings: Findings,
    pub metrics: Arc<Metrics>,
    /// Set once no more runs may start.
    pub draining: CancellationToken,
    /// What an exit waits for.
    pub tasks: TaskTracker,
}

impl Context {
    pub fn new(client: Client, config: &Config, metrics: Arc<Metrics>) -> anyhow::Result<(Arc<Self>, PoolTasks)> {
        let peers = Peers::new(client.clone())?;
        let fleet = Fleet::new(client.clone(), config.pods.clone(), peers.me.clone())?;
        let (site, pools) = Site::new(config, &fleet)?;
        let context = Self {
            limits: config.limits.clone(),
            cache: Cache::default(),
            findings: Findings::default(),
            draining: CancellationToken::new(),
            tasks: TaskTracker::new(),
            client,
            peers,
            fleet,
            site,
            metrics,
        };
        Ok((Arc::new(context), pools))
    }
}
