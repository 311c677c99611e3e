//! What the controllers share.

use std::sync::Arc;

use kube::Client;
use loadline_sandbox::providers::pod::Fleet;
use tokio_util::task::TaskTracker;

use crate::{
    cache::Cache,
    config::{Config, Limits},
    identity,
    lead::Lead,
    metrics::Metrics,
    peers::Peers,
    profiles::Findings,
    sessions::Sessions,
    site::{PoolTasks, Site},
    tenants::Tenants,
};

pub struct Context {
    pub client: Client,
    pub limits: Limits,
    pub attester: bool,
    pub peers: Peers,
    pub lead: Lead,
    pub fleet: Arc<Fleet>,
    pub site: Site,
    pub cache: Cache,
    pub tenants: Tenants,
    pub sessions: Sessions,
    pub findings: Findings,
    pub metrics: Metrics,
    /// What an exit waits for.
    pub tasks: TaskTracker,
}

impl Context {
    pub async fn new(client: Client, config: &Config) -> anyhow::Result<(Arc<Self>, PoolTasks)> {
        let (peers, lead) = (Peers::new(client.clone())?, Lead::default());
        let fleet = Fleet::new(client.clone(), config.pods.clone(), peers.me.clone(), identity::load(&client).await?);
        let (site, pools) = Site::new(config, &fleet, &lead)?;
        let context = Self {
            limits: config.limits.clone(),
            attester: config.attester,
            cache: Cache::default(),
            tenants: Tenants::new(config.limits.per_namespace, config.limits.overall),
            sessions: Sessions::default(),
            findings: Findings::default(),
            metrics: Metrics::new()?,
            tasks: TaskTracker::new(),
            client,
            peers,
            lead,
            fleet,
            site,
        };
        Ok((Arc::new(context), pools))
    }
}
