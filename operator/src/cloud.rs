//! The paid services that the configuration enables, and their upkeep.

use std::{sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use kube::{Api, Client};
use loadline_sandbox::{
    Pool,
    providers::{
        Runtime,
        vm::{
            Account, Key, Service, VmProvider,
            docker_cloud::{self, DockerCloud},
            e2b::{self, E2b},
            ledger::InCluster,
        },
    },
};
use tokio::time::{sleep, timeout};

use crate::{config::Config, context::Context};

/// Where the chart mounts each service's Secret.
const KEYS: &str = "/etc/loadline-vm";
const SPEND_INTERVAL: Duration = Duration::from_secs(5);
const REAP_INTERVAL: Duration = Duration::from_secs(20);

pub struct Cloud {
    pub account: Arc<Account>,
    services: Vec<Arc<dyn Service>>,
}

impl Cloud {
    /// Also returns a pool for each service and runtime, E2B's first.
    pub fn new(config: &Config, client: &Client, owner: &str, installation: &str) -> anyhow::Result<(Self, Vec<Pool>)> {
        let (vm, installation) = (&config.tiers.vm, installation.to_owned());
        let key = |path: &str| Key::File(format!("{KEYS}/{path}").into());
        let e2b = E2b::new(e2b::Settings {
            api_url: vm.e2b.api_url.clone(),
            sandbox_url: vm.e2b.sandbox_url.clone(),
            allow_plain_http: vm.allow_plain_http,
            api_key: key("e2b/apiKey"),
            max_seconds: vm.e2b.max_seconds,
            installation: installation.clone(),
        });
        let docker_cloud = DockerCloud::new(docker_cloud::Settings {
            api_url: vm.docker_cloud.api_url.clone(),
            auth_url: vm.docker_cloud.auth_url.clone(),
            allow_plain_http: vm.allow_plain_http,
            identifier: key("dockerCloud/identifier"),
            secret: key("dockerCloud/secret"),
            installation,
        });
        let all: [(bool, Arc<dyn Service>, _); 2] = [
            (vm.e2b.enabled, Arc::new(e2b), &vm.e2b.templates),
            (vm.docker_cloud.enabled, Arc::new(docker_cloud), &vm.docker_cloud.templates),
        ];

        let account = Account::new(
            InCluster(Api::default_namespaced(client.clone()).into()),
            vm.allowance.clone(),
            owner.to_owned(),
        );
        let (mut services, mut pools) = (vec![], vec![]);
        for (_, service, templates) in all.into_iter().filter(|(is_enabled, ..)| *is_enabled) {
            let providers = templates.iter().map(|(name, template)| {
                let runtime = config
                    .runtimes
                    .get(name)
                    .ok_or_else(|| anyhow::anyhow!("a vm template is for {name}, which is not under runtimes"))?;
                // No VM waits, so importing ahead would only cost time.
                let runtime = Runtime { image: template.clone(), preload: vec![], ..runtime.named(name) };
                Ok(Arc::new(VmProvider { service: service.clone(), account: account.clone(), runtime }) as _)
            });
            pools.extend(Pool::on_demand(providers.collect::<anyhow::Result<Vec<_>>>()?, vm.max_at_once));
            services.push(service);
        }
        Ok((Self { account, services }, pools))
    }
}

/// What a leader does for them. It never returns.
pub async fn keep(context: &Context) {
    let Cloud { account, services } = &context.site.cloud;
    let reaping = async {
        while !services.is_empty() {
            for service in services {
                let reaped = timeout(
                    6 * REAP_INTERVAL,
                    account.reap(&**service, async |owner| context.peers.is_gone(&owner).await),
                )
                .await;
                if let Err(cause) = reaped.unwrap_or_else(|_| Err("the service did not answer in time".into())) {
                    tracing::warn!(service = service.name(), cause, "cannot clear stray VMs");
                }
            }
            sleep(REAP_INTERVAL).await;
        }
    };
    let showing = async {
        while !services.is_empty() {
            if let Ok(ledger) = account.ledger().await {
                context.metrics.show_spend(&ledger.spent(Timestamp::now().as_second()), &account.allowance);
            }
            sleep(SPEND_INTERVAL).await;
        }
    };
    tokio::join!(reaping, showing, std::future::pending::<()>());
}
