//! Profiles, their Secrets and namespaces, kept current by watches, so that admitting a run costs no request.

use std::{collections::HashMap, pin::pin, sync::Arc, time::Duration};

use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube::{Api, Resource, ResourceExt, api::ObjectMeta, core::DeserializeGuard};
use loadline_api::{GrantProfile, Refusal, RefusalReason::EnvironmentUnavailable};
use loadline_broker::Profile;
use loadline_daemon::watch::{Change, changes};
use loadline_sandbox::Surroundings;
use parking_lot::RwLock;
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

use crate::context::Context;

/// How long a run waits for the profile, Secret, session or namespace that was applied along with it.
pub const APPLY_RACE_GRACE: Duration = Duration::from_secs(3);
const WATCHES: usize = 3;

type StoredProfile = Arc<DeserializeGuard<GrantProfile>>;

#[derive(Default)]
pub struct Cache {
    known: RwLock<Known>,
    /// How many of the watches have synced. It is sent again on every change.
    synced: watch::Sender<usize>,
}

#[derive(Default)]
struct Known {
    namespaces: HashMap<String, Arc<Namespace>>,
    secrets: HashMap<String, Arc<Secret>>,
    stored_profiles: HashMap<String, StoredProfile>,
    profiles: HashMap<String, Loaded>,
}

/// A profile, and what it was loaded from. It is kept while those stand, with its connections and its token.
struct Loaded {
    profile: Arc<Profile>,
    generation: Option<i64>,
    secret: Option<(String, Option<String>)>,
}

pub async fn keep(context: Arc<Context>) {
    let (client, cache) = (&context.client, &context.cache);
    let credentials = format!("type!=helm.sh/release.v1,type!={}", crate::identity::SECRET_TYPE);
    tokio::join!(
        cache.mirror(changes(Api::all(client.clone()), ""), |known| &mut known.namespaces),
        cache.mirror(changes(Api::default_namespaced(client.clone()), &credentials), |known| &mut known.secrets),
        cache.mirror(changes(Api::all(client.clone()), ""), |known| &mut known.stored_profiles),
    );
}

impl Cache {
    async fn mirror<K: Resource>(
        &self,
        changes: impl Stream<Item = Change<K>>,
        map: fn(&mut Known) -> &mut HashMap<String, Arc<K>>,
    ) {
        let (mut changes, mut has_synced) = (pin!(changes), false);
        while let Some(change) = changes.next().await {
            let mut known = self.known.write();
            let newly_synced = matches!(change, Change::Synced) && !std::mem::replace(&mut has_synced, true);
            match change {
                Change::Present(object) => drop(map(&mut known).insert(object.name_any(), object.into())),
                Change::Absent(uid) => map(&mut known).retain(|_, object| object.meta().uid.as_ref() != Some(&uid)),
                Change::Synced => {}
            }
            known.reload_profiles();
            drop(known);
            self.synced.send_modify(|count| *count += usize::from(newly_synced));
        }
    }

    /// Waits for the first sync. The receiver then tells of each later change.
    pub async fn subscribe(&self) -> watch::Receiver<usize> {
        let mut receiver = self.synced.subscribe();
        let _ = receiver.wait_for(|&count| count == WATCHES).await;
        receiver
    }

    /// `None` while the namespace is newer than the cache.
    pub fn with_surroundings<T>(
        &self,
        work: &ObjectMeta,
        profile: Option<&str>,
        decide: impl FnOnce(&Surroundings) -> T,
    ) -> Option<T> {
        let known = self.known.read();
        let namespace_labels = known.namespaces.get(work.namespace.as_ref()?)?.labels();
        let profile = profile.and_then(|name| known.profiles.get(name)).map(|loaded| &*loaded.profile);
        Some(decide(&Surroundings { namespace_labels, profile, session: None }))
    }

    /// Decides again on each change, while a refusal `may_pass` and the work was `seen` only moments ago.
    pub async fn decide<T>(
        &self,
        work: &ObjectMeta,
        profile: Option<&str>,
        seen: Instant,
        decide: impl Fn(&Surroundings) -> Result<T, Refusal>,
        may_pass: fn(&Refusal) -> bool,
    ) -> Result<T, Refusal> {
        let mut changes = self.subscribe().await;
        loop {
            let refusal = match self.with_surroundings(work, profile, &decide) {
                Some(Err(refusal)) if may_pass(&refusal) => refusal,
                Some(decided) => return decided,
                None => EnvironmentUnavailable.because("the operator has not seen this namespace yet: try again"),
            };
            if timeout_at(seen + APPLY_RACE_GRACE, changes.changed()).await.is_err() {
                return Err(refusal);
            }
        }
    }

    pub fn profile_uid(&self, name: &str) -> Option<String> {
        self.known.read().profiles.get(name)?.profile.uid.clone()
    }

    /// Whether the profile with this name and UID still exists, and admits the namespace.
    pub fn admits(&self, name: &str, uid: &Option<String>, namespace: &str) -> bool {
        let known = self.known.read();
        let profile = known.profiles.get(name).map(|loaded| &loaded.profile).filter(|profile| profile.uid == *uid);
        profile
            .zip(known.namespaces.get(namespace))
            .is_some_and(|(profile, stored)| profile.admits(namespace, stored.labels()))
    }

    /// Each profile as it is stored, and as it was loaded if it could be read.
    pub fn profiles(&self) -> Vec<(StoredProfile, Option<Arc<Profile>>)> {
        let known = self.known.read();
        let loaded = |name| known.profiles.get(name).map(|loaded: &Loaded| loaded.profile.clone());
        known.stored_profiles.iter().map(|(name, stored)| (stored.clone(), loaded(name))).collect()
    }
}

impl Known {
    fn reload_profiles(&mut self) {
        let Self { secrets, stored_profiles, profiles, .. } = self;
        let version_of = |secret: &str| secrets.get(secret).and_then(|secret| secret.resource_version());
        profiles.retain(|name, loaded| {
            let stored = stored_profiles.get(name).map(|stored| stored.meta());
            stored.is_some_and(|stored| stored.uid == loaded.profile.uid && stored.generation == loaded.generation)
                && loaded.secret.as_ref().is_none_or(|(name, version)| version_of(name) == *version)
        });
        for (name, stored) in stored_profiles {
            if let (Ok(stored), false) = (&stored.0, profiles.contains_key(name)) {
                let mut secret = None;
                let profile = Profile::load(stored, |name| {
                    secret = Some((name.to_owned(), version_of(name)));
                    secrets.get(name).cloned()
                });
                profiles.insert(
                    name.clone(),
                    Loaded { profile: profile.into(), generation: stored.metadata.generation, secret },
                );
            }
        }
    }
}
