//! Gives each unfinished run a task of its own. Finished runs are never listed, watched or kept.

mod conduct;
mod stored;

use std::{collections::HashMap, pin::pin, sync::Arc};

use futures::StreamExt;
use kube::{Api, Resource, ResourceExt, core::DeserializeGuard};
use loadline_api::{Phase, SandboxRun};
use stored::Stored;
use tokio_util::sync::CancellationToken;

use crate::{
    context::Context,
    watch::{Change, changes},
};

pub async fn dispatch(context: Arc<Context>) {
    context.cache.subscribe().await;
    let unfinished = Phase::FINAL.map(|phase| format!("status.phase!={phase}")).join(",");
    let mut changes = pin!(changes(Api::<DeserializeGuard<SandboxRun>>::all(context.client.clone()), &unfinished));
    // An entry outlasts its task until the watch has caught up, so a stale event never starts a second one.
    let mut cancellers = HashMap::<String, CancellationToken>::new();
    while let Some(change) = changes.next().await {
        match change {
            Change::Present(run) => {
                let is_cancelled =
                    run.meta().deletion_timestamp.is_some() || run.0.as_ref().is_ok_and(|run| run.spec.is_cancelled());
                let mut is_new = false;
                let cancelled = cancellers.entry(run.uid().unwrap_or_default()).or_insert_with(|| {
                    is_new = true;
                    CancellationToken::new()
                });
                if is_cancelled {
                    cancelled.cancel();
                }
                if is_new && !context.draining.is_cancelled() {
                    context.tasks.spawn(conduct::run(
                        context.clone(),
                        Stored::new(&context.client, run),
                        cancelled.clone(),
                    ));
                }
            }
            Change::Absent(uid) => cancellers.remove(&uid).iter().for_each(CancellationToken::cancel),
            Change::Synced => {}
        }
    }
}
