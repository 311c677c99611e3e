//! Gives each unfinished run and session a task of its own. Finished ones are never listed, watched or kept.

use std::{collections::HashMap, pin::pin, sync::Arc};

use futures::StreamExt;
use kube::{Api, Resource, ResourceExt, core::DeserializeGuard};
use loadline_daemon::watch::{Change, changes};
use tokio_util::sync::CancellationToken;

use crate::{
    context::Context,
    stored::{Stored, Work},
};

/// What the watch tells a task.
#[derive(Clone)]
pub struct Signals {
    /// It was cancelled or closed, or is gone.
    pub stop: CancellationToken,
    /// It was deleted, or has finished.
    pub gone: CancellationToken,
}

pub async fn watch<K: Work, Task: Future<Output = ()> + Send + 'static>(
    context: Arc<Context>,
    observe: fn(&Context, &Change<DeserializeGuard<K>>),
    start: fn(Arc<Context>, Stored<K>, Signals) -> Task,
) {
    context.cache.subscribe().await;
    let mut changes = pin!(changes(Api::<DeserializeGuard<K>>::all(context.client.clone()), K::UNFINISHED));
    // An entry outlasts its task until the watch has caught up, so a stale event never starts a second one.
    let mut known = HashMap::<String, Signals>::new();
    while let Some(change) = changes.next().await {
        observe(&context, &change);
        match change {
            Change::Present(object) => {
                let (uid, gone) = (object.uid().unwrap_or_default(), CancellationToken::new());
                let is_new = !known.contains_key(&uid);
                let signals = known.entry(uid).or_insert(Signals { stop: gone.child_token(), gone });
                if object.meta().deletion_timestamp.is_some() || object.0.as_ref().is_ok_and(K::is_told_to_stop) {
                    signals.stop.cancel();
                }
                if is_new && !context.lead.is_draining() {
                    context.tasks.spawn(start(context.clone(), Stored::new(&context.client, object), signals.clone()));
                }
            }
            Change::Absent(uid) => known.remove(&uid).iter().for_each(|signals| signals.gone.cancel()),
            Change::Synced => {}
        }
    }
}
