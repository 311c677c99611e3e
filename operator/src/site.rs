//! The pools that the configuration asks for.

use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};
use loadline_api::Tier;
use loadline_sandbox::{
    Pool, PoolSize, Provider, Rules,
    providers::{
        pod::{Fleet, PodProvider, PodShape},
        wasm::WasmProvider,
    },
};

use crate::{cloud::Cloud, config::Config, lead::Lead};

/// The image has it, because compiling takes seconds and over 100 MiB.
const COMPILED_GUEST: &str = "/var/cache/loadline";

pub struct Site {
    pub rules: Rules,
    /// One for each of the rules' offers.
    pub pools: Vec<Pool>,
    pub cloud: Cloud,
}

/// These keep the pools full, while this process leads.
pub type PoolTasks = Vec<BoxFuture<'static, ()>>;

impl Site {
    pub fn new(
        config: &Config,
        fleet: &Arc<Fleet>,
        lead: &Lead,
        (cloud, vm_pools): (Cloud, Vec<Pool>),
    ) -> anyhow::Result<(Self, PoolTasks)> {
        let mut providers: Vec<(Arc<dyn Provider>, PoolSize)> = vec![];
        let process = &config.tiers.process;
        if process.enabled {
            providers.push((
                Arc::new(WasmProvider::new(process.memory, Some(COMPILED_GUEST.as_ref()))?),
                PoolSize { warm: 0, max: process.max_runs },
            ));
        }
        let pod_tiers = [(Tier::Container, &config.tiers.container), (Tier::Kernel, &config.tiers.kernel)];
        for (tier, settings) in pod_tiers.into_iter().filter(|(_, settings)| settings.enabled) {
            for (name, runtime) in config.runtimes.iter().filter(|(_, runtime)| runtime.enabled) {
                let shape = PodShape {
                    tier,
                    runtime_class: Some(settings.runtime_class_name.clone()).filter(|name| !name.is_empty()),
                    runtime: runtime.named(name),
                    resources: runtime.resources.clone(),
                };
                providers.push((Arc::new(PodProvider { fleet: fleet.clone(), shape }), runtime.pool));
            }
        }
        let stocked = providers.into_iter().map(|(provider, size)| Pool::new(provider, size, lead.subscribe()));
        let (mut pools, tasks): (Vec<_>, _) = stocked.map(|(pool, task)| (pool, task.boxed())).unzip();
        pools.extend(vm_pools);
        let offers = pools.iter().map(|pool| pool.offer.clone()).collect();
        let rules =
            Rules { offers, floor: config.minimum_isolation, max_timeout_seconds: config.limits.max_timeout_seconds };
        Ok((Self { rules, pools, cloud }, tasks))
    }
}
