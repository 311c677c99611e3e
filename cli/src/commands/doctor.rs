use std::time::Duration;

use anyhow::bail;
use k8s_openapi::{api::core::v1::ConfigMap, jiff::Timestamp};
use kube::Api;
use loadline_api::{Phase, Refusal, RunSpec, SandboxRun, Tier};
use loadline_sandbox::providers::vm::ledger::{CONFIG_MAP, CONFIG_MAP_KEY, Ledger};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::{
    backend::{Backend, ClusterOptions, Control, LocalProvider, Target, clouds},
    manifests::Manifests,
    terminal,
};

const PATIENCE: Duration = Duration::from_secs(20);
const UNBILLED_TIERS: &[Tier] = &[Tier::Process, Tier::Container, Tier::Kernel];

/// Show which tiers work here and on the cluster, by running one line at each. It fails if none does.
///
/// It starts no VM, which would cost money, but shows the day's spend.
#[derive(clap::Args)]
pub struct Doctor {
    #[command(flatten)]
    cluster: ClusterOptions,
    /// The operator's namespace, where the ledger of VM time is.
    #[arg(long, value_name = "NAME", default_value = "loadline-system")]
    system_namespace: String,
}

impl Doctor {
    pub async fn execute(self) -> anyhow::Result<u8> {
        let places = [
            ("--local wasm", Some(LocalProvider::Wasm), &UNBILLED_TIERS[..1]),
            ("--local docker", Some(LocalProvider::Docker), &UNBILLED_TIERS[1..]),
            ("the cluster", None, UNBILLED_TIERS),
        ];
        let mut any_works = false;
        for (place, local, tiers) in places {
            let backend =
                Backend::open(&Target { local, image: None, cluster: self.cluster.clone() }, Manifests::default())
                    .await;
            let probe = async |&tier: &Tier| match &backend {
                Ok(backend) => probe(backend, tier).await.map_err(|error| format!("{error:#}")),
                Err(error) => Err(format!("{error:#}")),
            };
            let mut text = format!("{place}\n");
            for (tier, verdict) in tiers.iter().zip(futures::future::join_all(tiers.iter().map(probe)).await) {
                any_works |= verdict.is_ok();
                let (mark, detail) = verdict.map_or_else(|cause| ("no", cause), |evidence| ("works", evidence));
                text += &format!("  {:<10} {mark:<6} {detail}\n", tier.to_string());
            }
            if let Ok(Backend::Cluster(cluster)) = &backend {
                let stored = Api::<ConfigMap>::namespaced(cluster.client.clone(), &self.system_namespace)
                    .get_opt(CONFIG_MAP)
                    .await;
                let ledger = stored.ok().map(|stored| {
                    Ledger::parse(stored.and_then(|stored| stored.data?.remove(CONFIG_MAP_KEY)).as_deref())
                });
                text +=
                    &ledger.map_or(format!("  vm: you cannot read the ledger in {}\n", self.system_namespace), spend);
            }
            terminal::print(text.as_bytes())?;
            if let Ok(backend) = backend {
                backend.close().await;
            }
        }
        let local = async { clouds::account()?.ledger().await };
        terminal::print(format!("--local e2b, --local docker-cloud\n{}", spend(local.await)).as_bytes())?;
        Ok((!any_works).into())
    }
}

fn spend(ledger: Result<Ledger, Refusal>) -> String {
    let line = |text: String| format!("  vm: {text}\n");
    let spent = ledger.map(|ledger| (ledger.spent(Timestamp::now().as_second()), ledger.allowance));
    match spent {
        Err(fault) => line(fault.message),
        Ok((spent, _)) if spent.is_empty() => line("nothing spent today".into()),
        Ok((spent, allowance)) => {
            let each = spent.iter().map(|(caller, seconds)| {
                line(format!("{caller} has used {seconds} of {} s today", allowance.of(caller)))
            });
            each.chain([line(format!("in all, {} of {} s", spent.values().sum::<u64>(), allowance.overall))]).collect()
        }
    }
}

/// Returns the evidence of a sandbox that ran code at this tier.
async fn probe(backend: &Backend, tier: Tier) -> anyhow::Result<String> {
    let spec = RunSpec {
        code: Some("console.log(6 * 7)".into()),
        minimum_isolation: Some(tier),
        ttl_seconds_after_finished: Some(60),
        ..RunSpec::default()
    };
    let mut run = SandboxRun { metadata: Default::default(), spec, status: None };
    run.metadata.generate_name = Some("doctor-".into());
    let waiting = std::sync::Mutex::new(String::new());
    let remember = |cause: &str| drop(waiting.lock().map(|mut waiting| *waiting = cause.to_owned()));
    let Ok(run) =
        timeout(PATIENCE, backend.run(run, &Control { cancelled: &CancellationToken::new(), waiting: &remember }))
            .await
    else {
        bail!(
            "no result in {} s, {}. See the operator's log",
            PATIENCE.as_secs(),
            waiting.into_inner().unwrap_or_default()
        );
    };
    let status = run?.status.unwrap_or_default();
    let Some(record) = status.record.filter(|record| record.phase == Phase::Succeeded) else {
        let advice = match (backend, tier, status.reason.as_deref()) {
            (Backend::Local(_), Tier::Kernel, Some("InsufficientIsolation")) => {
                "install gVisor, and add it to Docker with `runsc install`".into()
            }
            _ => status.message.unwrap_or_default(),
        };
        bail!("{advice}");
    };
    if record.placement.isolation != tier {
        bail!("a run with this floor gets {}", record.placement.isolation);
    }
    let facts: Vec<_> = record.placement.evidence.iter().map(|(name, fact)| format!("{name}: {fact}")).collect();
    Ok(facts.join(", ") + if tier == Tier::Process { " (not for hostile code)" } else { "" })
}
