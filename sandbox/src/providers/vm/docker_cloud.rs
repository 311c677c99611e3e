//! Docker Cloud Sandboxes, by REST v1.
//!
//! A command there takes no input and gives its output only at its end. So a run's opening frames go up as a file, the
//! runner's `batch` mode plays them, and what it printed is the rest of the stream. No call can be answered meanwhile,
//! which rules out grants and sessions.

use std::time::Duration;

use async_trait::async_trait;
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::BytesMut;
use futures::StreamExt;
use http::{Method, Request, header, request::Builder};
use loadline_wire::{Inward, codec::Codec};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncWriteExt, DuplexStream},
    sync::Mutex,
    time::{Instant, sleep},
};
use tokio_util::codec::FramedRead;

use super::{
    CreateError, Created, Key, Lease, Listed, Service,
    rest::{self, Answer, MAX_PAGES, Rest},
};
use crate::{
    provider::Link,
    providers::{RUNNER_PATH, Runtime},
};

pub const API_URL: &str = "https://connect.docker.com/sandboxes";
pub const AUTH_URL: &str = "https://hub.docker.com/v2/auth/token";
/// An endpoint's credential lasts this long, and its expiry cuts a running command.
const LONGEST_LIFE: Duration = Duration::from_secs(300);
/// A login lasts about 15 minutes.
const LOGIN_LIFE: Duration = Duration::from_secs(600);
const POLL_INTERVAL: Duration = Duration::from_millis(200);
const OPENING_PATH: &str = "/loadline-opening";

pub struct Settings {
    pub api_url: String,
    pub auth_url: String,
    pub allow_plain_http: bool,
    pub identifier: Key,
    pub secret: Key,
    /// Marks this installation's VMs. Lowercase letters and digits.
    pub installation: String,
}

pub struct DockerCloud {
    settings: Settings,
    rest: Rest,
    login: Mutex<Option<(SecretString, Instant)>>,
}

impl DockerCloud {
    pub fn new(settings: Settings) -> Self {
        Self { rest: Rest::new(settings.allow_plain_http), settings, login: Mutex::default() }
    }

    fn name_prefix(&self) -> String {
        format!("loadline-{}-", self.settings.installation)
    }

    async fn control(&self, method: Method, path: &str) -> Result<Builder, String> {
        let mut login = self.login.lock().await;
        let (token, _) = match login.take().filter(|(_, since)| since.elapsed() < LOGIN_LIFE) {
            Some(fresh) => login.insert(fresh),
            None => {
                let Settings { identifier, secret, auth_url, .. } = &self.settings;
                let body =
                    json!({"identifier": identifier.read()?.expose_secret(), "secret": secret.read()?.expose_secret()});
                let answer = self
                    .rest
                    .repeat(self.rest.json(Request::post(auth_url), Some(&body))?)
                    .await
                    .answer?
                    .success("the login")?;
                login.insert((
                    answer.body["access_token"].as_str().ok_or("the login gave no token")?.into(),
                    Instant::now(),
                ))
            }
        };
        let request = Request::builder()
            .method(method)
            .uri(format!("{}/v1/sandboxes{path}", self.settings.api_url.trim_end_matches('/')));
        Ok(request.header(header::AUTHORIZATION, format!("Bearer {}", token.expose_secret())))
    }

    async fn call(&self, request: Builder, body: Option<&Value>) -> Result<Answer, String> {
        self.rest.repeat(self.rest.json(request, body)?).await.answer
    }

    async fn get(&self, path: &str) -> Result<Answer, String> {
        self.call(self.control(Method::GET, path).await?, None).await
    }

    async fn endpoint(&self, id: &str) -> Result<Endpoint, String> {
        let url = loop {
            let core = self.get(&format!("/{id}")).await?.success("the inspection")?.body["core"].take();
            match (core["status"].as_str(), core["endpoint"]["uri"].as_str()) {
                (Some("running"), Some(url)) => break url.trim_end_matches('/').to_owned(),
                (Some("failed" | "stopping" | "stopped" | "deleting" | "degraded"), _) => {
                    return Err("the VM did not come up".into());
                }
                _ => sleep(POLL_INTERVAL).await,
            }
        };
        let policy = self.get(&format!("/{id}/network-policies")).await?.success("reading the network policy")?.body["effective"].take();
        if policy["mode"] != "denyAll" || !(policy["allowNetworks"].is_null() || policy["allowNetworks"] == json!([])) {
            return Err("it does not report the VM's network as off: run `sbx --cloud policy init deny-all`".into());
        }
        let wanted = json!({"permissions": ["sandboxesExec", "sandboxesFilesWrite"], "ttl": format!("{}s", LONGEST_LIFE.as_secs())});
        let minted =
            self.call(self.control(Method::POST, &format!("/{id}/endpoint-credentials")).await?, Some(&wanted)).await?;
        let token =
            minted.success("asking for a credential")?.body["token"].as_str().ok_or("it gave no credential")?.into();
        Ok(Endpoint { rest: self.rest.clone(), url, token })
    }
}

struct Endpoint {
    rest: Rest,
    url: String,
    token: SecretString,
}

impl Endpoint {
    fn post(&self, path: &str) -> Builder {
        Request::post(format!("{}/v1/{path}", self.url))
            .header(header::AUTHORIZATION, format!("Bearer {}", self.token.expose_secret()))
    }

    /// Returns what the runner printed. It is never repeated.
    async fn batch(&self, runtime: &Runtime, arguments: &[&str]) -> Result<Vec<u8>, String> {
        let environment = runtime.environment().map(|(name, value)| format!("{name}={value}"));
        let command: Vec<_> = ["env"]
            .into_iter()
            .chain(environment.iter().map(String::as_str))
            .chain([RUNNER_PATH, "batch"])
            .chain(arguments.iter().copied())
            .collect();
        let request = self.rest.json(self.post("processes/exec"), Some(&json!({"cmd": command, "workingDir": "/"})))?;
        let answer =
            self.rest.once(request).await.map_err(|error| error.to_string())?.success("starting the runner")?;
        BASE64_STANDARD
            .decode(answer.body["stdout"].as_str().unwrap_or_default())
            .map_err(|_| "its output is not base64".into())
    }

    async fn upload(&self, content: &[u8]) -> Result<(), String> {
        let boundary = uuid::Uuid::new_v4().simple();
        let part = |name, kind| {
            format!("--{boundary}\r\nContent-Disposition: form-data; name=\"{name}\"\r\nContent-Type: {kind}\r\n\r\n")
        };
        let metadata = json!({"path": OPENING_PATH, "mode": 0o600});
        let head = format!(
            "{}{metadata}\r\n{}",
            part("metadata", "application/json"),
            part("content", "application/octet-stream")
        );
        let body = [head.as_bytes(), content, format!("\r\n--{boundary}--\r\n").as_bytes()].concat();
        let request =
            self.post("files/upload").header(header::CONTENT_TYPE, format!("multipart/form-data; boundary={boundary}"));
        self.rest.repeat(self.rest.build(request, body)?).await.answer?.success("the upload").map(drop)
    }

    /// Plays the runner's end of the stream. Any failure ends the stream, which loses the run.
    async fn carry(self, stream: DuplexStream, greeting: Vec<u8>, runtime: Runtime, timeout: Duration) -> Option<()> {
        let (reader, mut writer) = tokio::io::split(stream);
        writer.write_all(&greeting).await.ok()?;
        let (mut frames, mut opening) = (FramedRead::new(reader, Codec::<Inward>::default()), BytesMut::new());
        while let frame = frames.next().await?.ok()?
            && frame.encode(&mut opening).is_ok()
            && !matches!(frame.head, Inward::Start(_))
        {}
        let running = async {
            self.upload(&opening).await.ok()?;
            writer
                .write_all(&self.batch(&runtime, &[OPENING_PATH, &timeout.as_secs().to_string()]).await.ok()?)
                .await
                .ok()?;
            writer.shutdown().await.ok()?;
            std::future::pending().await
        };
        tokio::select!(ended = running => ended, _ = frames.count() => None)
    }
}

#[async_trait]
impl Service for DockerCloud {
    fn name(&self) -> &'static str {
        "docker-cloud"
    }

    fn has_stream(&self) -> bool {
        false
    }

    fn longest_life(&self) -> Duration {
        LONGEST_LIFE
    }

    async fn create(&self, lease: &Lease, runtime: &Runtime) -> Result<Created, CreateError> {
        let body = json!({
            "displayName": self.name_prefix() + &lease.id,
            "imageRef": runtime.image,
            "platform": {"os": "linux", "architecture": "amd64"},
            "resources": {"cpus": 1, "memoryMib": 2048},
            "startupExecution": {"rawImage": {"start": {"argv": ["sleep", "infinity"]}}},
            "features": {"timeouts": {"timeout": format!("{}s", lease.life.as_secs()), "onTimeout": "delete", "autoResume": false}},
        });
        let request = self
            .control(Method::POST, "")
            .await
            .and_then(|request| self.rest.json(request.header("idempotency-key", &lease.id), Some(&body)));
        self.rest.repeat(request.map_err(CreateError::NothingCreated)?).await.created("uid")
    }

    async fn connect(&self, vm: &Created, lease: &Lease, runtime: &Runtime) -> Result<Link, String> {
        let endpoint = self.endpoint(&vm.id).await?;
        let (greeting, (ours, theirs)) = (endpoint.batch(runtime, &[]).await?, tokio::io::duplex(64 << 10));
        tokio::spawn(endpoint.carry(theirs, greeting, runtime.clone(), lease.timeout));
        let (reader, writer) = tokio::io::split(ours);
        Ok(Link::new(reader, writer))
    }

    /// An accepted deletion proves nothing, so it looks until the VM is not found.
    async fn delete(&self, id: &str) -> Result<(), String> {
        let mut is_accepted = false;
        loop {
            let stored = self.get(&format!("/{id}")).await?;
            if stored.body["code"] == "notFound" {
                return Ok(());
            } else if is_accepted {
                sleep(POLL_INTERVAL).await;
                continue;
            }
            let etag = stored.success("the inspection")?.body["core"]["etag"]
                .as_str()
                .unwrap_or_default()
                .trim_matches('"')
                .to_owned();
            let request = self
                .control(Method::DELETE, &format!("/{id}?force=true"))
                .await?
                .header(header::IF_MATCH, format!("\"{etag}\""));
            match self.call(request, None).await? {
                stale if matches!(stale.status.as_u16(), 404 | 412) => sleep(POLL_INTERVAL).await,
                answer => is_accepted = answer.success("the deletion").map(|_| true)?,
            }
        }
    }

    async fn list(&self) -> Result<Vec<Listed>, String> {
        let (mut listed, mut path, prefix) = (vec![], "?pageSize=100".to_owned(), self.name_prefix());
        for _ in 0..MAX_PAGES {
            let page = self.get(&path).await?.success("the listing")?.body;
            let own = |vm: &Value| {
                Some(Listed {
                    id: rest::id(&vm["uid"])?,
                    lease: vm["displayName"].as_str()?.strip_prefix(&prefix)?.to_owned(),
                })
            };
            listed.extend(page["sandboxes"].as_array().into_iter().flatten().filter_map(own));
            match page["nextPageToken"].as_str().filter(|token| !token.is_empty()) {
                Some(token) => path = format!("?pageSize=100&pageToken={}", rest::escaped(token)),
                None => break,
            }
        }
        Ok(listed)
    }
}
