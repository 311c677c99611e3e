use std::time::Duration;

use anyhow::bail;
use loadline_api::{Phase, RunSpec, SandboxRun, Tier};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::{
    backend::{Backend, ClusterOptions, Control, LocalProvider, Target},
    manifests::Manifests,
    terminal,
};

const PATIENCE: Duration = Duration::from_secs(20);
const UNBILLED_TIERS: &[Tier] = &[Tier::Process, Tier::Container, Tier::Kernel];

/// Show which tiers work here and on the cluster, by running one line at each. It fails if none does.
#[derive(clap::Args)]
pub struct Doctor {
    #[command(flatten)]
    cluster: ClusterOptions,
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
            terminal::print(text.as_bytes())?;
            if let Ok(backend) = backend {
                backend.close().await;
            }
        }
        Ok((!any_works).into())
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
