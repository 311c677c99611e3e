//! A run as the API server last showed it, and guarded writes to its status.

use std::time::Duration;

use http::{HeaderValue, header::ACCEPT};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::PostParams,
    core::{DeserializeGuard, PartialObjectMeta, Request},
};
use loadline_api::{RunStatus, SandboxRun};
use serde_json::json;
use tokio::time::sleep;

use crate::watch::brief;

const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const LONGEST_BACKOFF: Duration = Duration::from_secs(2);
const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";

pub struct Stored {
    pub run: SandboxRun,
    /// Why the run does not decode. `run` then holds only its metadata.
    pub unreadable: Option<String>,
    pub is_gone: bool,
    api: Api<DeserializeGuard<SandboxRun>>,
    client: Client,
    backoff: Duration,
}

/// The write may or may not have landed. The run has been read again, so look at it.
pub struct Unconfirmed {
    pub too_large: bool,
}

impl Stored {
    pub fn new(client: &Client, run: DeserializeGuard<SandboxRun>) -> Self {
        let api = Api::namespaced(client.clone(), &run.namespace().unwrap_or_default());
        let (run, unreadable) = unpack(run);
        Self { run, unreadable, is_gone: false, api, client: client.clone(), backoff: FIRST_BACKOFF }
    }

    pub fn is_over(&self) -> bool {
        self.is_gone || self.run.is_finished()
    }

    /// Succeeds only if nobody has written the run since it was last seen.
    pub async fn write(&mut self, status: RunStatus) -> Result<(), Unconfirmed> {
        let error = match self.put(&status).await {
            Ok(stored) => {
                self.run.metadata.resource_version = stored.metadata.resource_version;
                self.run.status = Some(status);
                return Ok(());
            }
            Err(error) => error,
        };
        let answer = if let kube::Error::Api(answer) = &error { Some(answer) } else { None };
        if !answer.is_some_and(|answer| answer.is_conflict() || answer.is_not_found()) {
            self.back_off("cannot write a run's status", &error).await;
        }
        self.read().await;
        let too_large = answer.is_some_and(|answer| {
            answer.code == 413 || ["too large", "larger than max"].iter().any(|text| answer.message.contains(text))
        });
        Err(Unconfirmed { too_large })
    }

    /// Waits for as long as the API server is away.
    pub async fn read(&mut self) {
        loop {
            match self.api.get_opt(&self.run.name_any()).await {
                Ok(Some(run)) if run.uid() == self.run.uid() => return (self.run, self.unreadable) = unpack(run),
                Ok(_) => return self.is_gone = true,
                Err(error) => self.back_off("cannot read a run", &error).await,
            }
        }
    }

    /// The status subresource ignores the spec, so neither the request nor the answer carries it.
    async fn put(&self, status: &RunStatus) -> kube::Result<PartialObjectMeta<SandboxRun>> {
        let (name, metadata) = (self.run.name_any(), &self.run.metadata);
        let body = json!({
            "apiVersion": SandboxRun::api_version(&()),
            "kind": SandboxRun::kind(&()),
            "metadata": {"name": name, "uid": metadata.uid, "resourceVersion": metadata.resource_version},
            "status": status,
        });
        let params = PostParams { field_manager: Some("loadline-operator".into()), ..PostParams::default() };
        let request = Request::new(self.api.resource_url()).replace_subresource(
            "status",
            &name,
            &params,
            body.to_string().into(),
        );
        let mut request = request.map_err(kube::Error::BuildRequest)?;
        request.headers_mut().insert(ACCEPT, HeaderValue::from_static(METADATA_ONLY));
        self.client.request(request).await
    }

    async fn back_off(&mut self, step: &str, error: &kube::Error) {
        tracing::warn!(namespace = self.run.namespace(), name = self.run.name_any(), cause = brief(error), "{step}");
        sleep(self.backoff).await;
        self.backoff = LONGEST_BACKOFF.min(self.backoff * 2);
    }
}

fn unpack(run: DeserializeGuard<SandboxRun>) -> (SandboxRun, Option<String>) {
    match run.0 {
        Ok(run) => (run, None),
        Err(invalid) => {
            (SandboxRun { metadata: invalid.metadata, spec: Default::default(), status: None }, Some(invalid.error))
        }
    }
}
