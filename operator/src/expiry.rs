//! Deletes finished runs whose `ttlSecondsAfterFinished` has passed.

use std::{collections::HashMap, pin::pin, sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::jiff::Timestamp;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, Preconditions},
    core::DeserializeGuard,
};
use loadline_api::{SandboxRun, condition::FINISHED};
use tokio::{sync::Semaphore, time::sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    context::Context,
    watch::{Change, changes},
};

const FINISHED_WITH_TTL: &str =
    "spec.ttlSecondsAfterFinished!=,status.phase!=,status.phase!=Pending,status.phase!=Running";
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

/// A backlog of expired runs must not crowd out new ones.
static DELETIONS: Semaphore = Semaphore::const_new(2);

pub async fn collect(context: Arc<Context>) {
    let mut changes =
        pin!(changes(Api::<DeserializeGuard<SandboxRun>>::all(context.client.clone()), FINISHED_WITH_TTL));
    let mut timers = HashMap::new();
    while let Some(change) = changes.next().await {
        match change {
            Change::Present(DeserializeGuard(Ok(run))) => {
                let timer = time_left(&run, Timestamp::now())
                    .map(|wait| tokio::spawn(delete_after(wait, context.client.clone(), &run)));
                timers.insert(run.uid().unwrap_or_default(), timer.map(AbortOnDropHandle::new));
            }
            Change::Absent(uid) => drop(timers.remove(&uid)),
            _ => {}
        }
    }
}

fn time_left(run: &SandboxRun, now: Timestamp) -> Option<Duration> {
    let finished = run.conditions().iter().find(|condition| condition.type_ == FINISHED)?.last_transition_time.0;
    // A condition's time is rounded down to a second, and a run must never go early.
    let ttl = Duration::from_secs(run.spec.ttl_seconds_after_finished?.saturating_add(1));
    Some(ttl.saturating_sub(now.duration_since(finished).try_into().unwrap_or_default()))
}

/// Holds the run's name and version, not the run. Any edit makes the deletion fail, and starts a new timer.
fn delete_after(wait: Duration, client: Client, run: &SandboxRun) -> impl Future<Output = ()> + use<> {
    let (namespace, name) = (run.namespace().unwrap_or_default(), run.name_any());
    let unchanged = Preconditions { uid: run.uid(), resource_version: run.resource_version() };
    async move {
        sleep(wait).await;
        Box::pin(async {
            let _turn = DELETIONS.acquire().await;
            let api = Api::<DeserializeGuard<SandboxRun>>::namespaced(client, &namespace);
            while let Err(error) = api.delete(&name, &DeleteParams::default().preconditions(unchanged.clone())).await
                && !matches!(error, kube::Error::Api(answer) if answer.is_not_found() || answer.is_conflict())
            {
                sleep(RETRY_INTERVAL).await;
            }
        })
        .await;
    }
}
