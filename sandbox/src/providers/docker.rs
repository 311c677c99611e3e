//! Docker containers: `container` on runc, `kernel` on gVisor. The stream is the container's attached stdin and stdout.

use std::io;

use async_trait::async_trait;
use bollard::{
    Docker,
    container::LogOutput,
    errors::Error,
    models::{ContainerCreateBody, HostConfig, HostConfigLogConfig},
    query_parameters::{AttachContainerOptions, CreateContainerOptions, RemoveContainerOptions},
};
use futures::StreamExt;
use loadline_api::{Refusal, RefusalReason::EnvironmentUnavailable, Tier};
use loadline_wire::MEMORY_LIMIT_VARIABLE;
use tokio::sync::oneshot;
use tokio_util::{io::StreamReader, task::TaskTracker};

use super::{MemoryMib, RUNNER_PATH, RUNNER_UID};
use crate::{
    Offer, OpenError, Proof, Provider, Sandbox, Trouble,
    evidence::{self, Handler},
    provider::{Keeper, Link},
};

const GVISOR: &str = "runsc";
const MAX_PROCESSES: i64 = 256;

#[derive(Clone)]
pub struct Engine {
    docker: Docker,
    has_gvisor: bool,
    /// One task for each container, from its creation to its removal.
    containers: TaskTracker,
}

impl Engine {
    /// Finds the engine as the `docker` command does.
    pub async fn connect() -> Result<Self, Refusal> {
        let connected = async {
            let docker = Docker::connect_with_defaults()?.negotiate_version().await?;
            let has_gvisor = docker.info().await?.runtimes.is_some_and(|runtimes| runtimes.contains_key(GVISOR));
            let containers = TaskTracker::new();
            containers.close();
            Ok(Self { docker, has_gvisor, containers })
        };
        connected.await.map_err(|error: Error| {
            EnvironmentUnavailable.because(format!("cannot reach Docker ({error}): start it, or set DOCKER_HOST"))
        })
    }

    pub fn tiers(&self) -> &'static [Tier] {
        if self.has_gvisor { &[Tier::Container, Tier::Kernel] } else { &[Tier::Container] }
    }

    /// Waits until the container of every dropped sandbox is gone.
    pub async fn settle(&self) {
        self.containers.wait().await;
    }

    /// A task of its own creates and removes the container, so that an interrupted `open` leaves none behind.
    async fn create(&self, config: ContainerCreateBody) -> Result<(String, Held), Error> {
        let ((answer, created), (held, released)) = (oneshot::channel(), oneshot::channel());
        let (docker, name) = (self.docker.clone(), format!("loadline-{}", uuid::Uuid::new_v4().simple()));
        self.containers.spawn(async move {
            let options = CreateContainerOptions { name: Some(name.clone()), ..Default::default() };
            let _ = answer.send(docker.create_container(Some(options), config).await);
            let _ = released.await;
            let removal = RemoveContainerOptions { force: true, v: true, ..Default::default() };
            // A conflict means that Docker is removing it already.
            while let Err(Error::DockerResponseServerError { status_code: 409, .. }) =
                docker.remove_container(&name, Some(removal.clone())).await
            {
                tokio::time::sleep(std::time::Duration::from_millis(5)).await;
            }
        });
        Ok((created.await.map_err(io::Error::other)??.id, Held { _release: held }))
    }
}

struct Held {
    _release: oneshot::Sender<()>,
}

impl Keeper for Held {}

pub struct DockerProvider {
    pub engine: Engine,
    pub offer: Offer,
    pub image: String,
    pub memory: MemoryMib,
}

#[async_trait]
impl Provider for DockerProvider {
    fn offer(&self) -> Offer {
        self.offer.clone()
    }

    async fn open(&self, _: &Trouble) -> Result<Sandbox, OpenError> {
        let docker = &self.engine.docker;
        let failed = |error: Error| {
            EnvironmentUnavailable.because(match error {
                Error::DockerResponseServerError { status_code: 404, message } if message.contains("image") => {
                    format!(
                        "Docker has no image {}: build it with `make images`, or name another with --image",
                        self.image
                    )
                }
                error => format!("Docker could not start a sandbox: {error}"),
            })
        };
        let (id, held) = self.engine.create(self.config()).await.map_err(failed)?;
        let stored = docker.inspect_container(&id, None).await.map_err(failed)?;
        let host = stored.host_config.unwrap_or_default();
        if host.network_mode.as_deref() != Some("none")
            || host.readonly_rootfs != Some(true)
            || host.privileged == Some(true)
        {
            return Err(EnvironmentUnavailable
                .because("Docker did not keep the sandbox's network, root and privilege settings")
                .into());
        }

        let streams = AttachContainerOptions { stream: true, stdin: true, stdout: true, ..Default::default() };
        let attached = docker.attach_container(&id, Some(streams)).await.map_err(failed)?;
        docker.start_container(&id, None).await.map_err(failed)?;
        let output = attached.output.map(|chunk| chunk.map(LogOutput::into_bytes).map_err(io::Error::other));
        let mut link = Link::new(StreamReader::new(output), attached.input);
        let probe = evidence::greeting(&mut link, &self.image).await?;

        let runtime = host.runtime.unwrap_or_default();
        let (tier, mut evidence) =
            evidence::judge(self.offer.tier, &Handler { name: &runtime, is_gvisor: runtime == GVISOR }, probe)?;
        evidence.insert("networkMode".into(), "none".into());
        let proof =
            Proof { provider: "docker", tier, evidence, image_digest: stored.image.unwrap_or_default(), uid: id };
        Ok(Sandbox::new(proof, link, held))
    }
}

impl DockerProvider {
    fn config(&self) -> ContainerCreateBody {
        let strings = |texts: &[&str]| Some(texts.iter().map(|&text| text.to_owned()).collect());
        ContainerCreateBody {
            image: Some(self.image.clone()),
            entrypoint: strings(&[RUNNER_PATH]),
            cmd: strings(&["stdio"]),
            env: Some(vec![format!("{MEMORY_LIMIT_VARIABLE}={}", self.memory.guest_bytes())]),
            user: Some(format!("{RUNNER_UID}:{RUNNER_UID}")),
            hostname: Some("sandbox".into()),
            labels: Some([("loadline.dev/runtime".into(), self.offer.runtime.clone())].into()),
            // If this process is killed, stdin closes, the runner exits, and Docker removes the container.
            attach_stdin: Some(true),
            open_stdin: Some(true),
            stdin_once: Some(true),
            host_config: Some(HostConfig {
                auto_remove: Some(true),
                runtime: (self.offer.tier == Tier::Kernel).then(|| GVISOR.into()),
                network_mode: Some("none".into()),
                readonly_rootfs: Some(true),
                cap_drop: strings(&["ALL"]),
                security_opt: strings(&["no-new-privileges"]),
                memory: Some(self.memory.container_bytes()),
                memory_swap: Some(self.memory.container_bytes()),
                nano_cpus: Some(1_000_000_000),
                pids_limit: Some(MAX_PROCESSES),
                // The stream holds code, output and API data, none of which may reach a log.
                log_config: Some(HostConfigLogConfig { typ: Some("none".into()), config: None }),
                ..Default::default()
            }),
            ..Default::default()
        }
    }
}
