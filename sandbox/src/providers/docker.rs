//! Docker containers: `container` on runc, `kernel` on gVisor. The stream is the container's attached stdin and stdout.

use std::io;

use async_trait::async_trait;
use bollard::{
    Docker,
    container::LogOutput,
    errors::Error,
    models::{ContainerCreateBody, HostConfig, HostConfigLogConfig},
    query_parameters::{AttachContainerOptions, CreateContainerOptions, EventsOptions, RemoveContainerOptions},
};
use futures::StreamExt;
use loadline_api::{Refusal, RefusalReason::EnvironmentUnavailable, Tier};
use tokio::sync::oneshot;
use tokio_util::{io::StreamReader, task::TaskTracker};

use super::{POST_MORTEM_PATIENCE, RUNNER_PATH, Runtime, fresh_uid};
use crate::{
    Offer, OpenError, Order, Proof, Provider, Sandbox,
    evidence::{self, Handler},
    provider::{Keeper, Link},
};

const GVISOR: &str = "runsc";
/// Above the runner's own limit, because under gVisor it counts the threads of gVisor itself.
const MAX_PROCESSES: i64 = 2048;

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
        let id = created.await.map_err(io::Error::other)??.id;
        Ok((id.clone(), Held { docker: self.docker.clone(), id, _release: held }))
    }
}

struct Held {
    docker: Docker,
    id: String,
    _release: oneshot::Sender<()>,
}

#[async_trait]
impl Keeper for Held {
    /// By its events, because a container that has died is removed before it can be inspected.
    async fn ran_out_of_memory(&self) -> bool {
        let filters =
            [("container".into(), vec![self.id.clone()]), ("event".into(), vec!["oom".into(), "destroy".into()])]
                .into();
        let mut events =
            self.docker.events(Some(EventsOptions { since: Some("1".into()), until: None, filters: Some(filters) }));
        let first = tokio::time::timeout(POST_MORTEM_PATIENCE, events.next()).await;
        matches!(first, Ok(Some(Ok(event))) if event.action.as_deref() == Some("oom"))
    }
}

pub struct DockerProvider {
    pub engine: Engine,
    pub tier: Tier,
    pub runtime: Runtime,
}

#[async_trait]
impl Provider for DockerProvider {
    fn offer(&self) -> Offer {
        self.runtime.offer(self.tier)
    }

    async fn open(&self, _: &Order) -> Result<Sandbox, OpenError> {
        let docker = &self.engine.docker;
        let failed = |error: Error| {
            EnvironmentUnavailable.because(match error {
                Error::DockerResponseServerError { status_code: 404, message } if message.contains("image") => {
                    format!(
                        "Docker has no image {}: build it with `make images`, or name another with --image",
                        self.runtime.image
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
        let probe = evidence::greeting(&mut link, &self.runtime.image).await?;

        let runtime = host.runtime.unwrap_or_default();
        let (tier, mut evidence) =
            evidence::judge(self.tier, &Handler { name: &runtime, is_gvisor: runtime == GVISOR }, probe)?;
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
            image: Some(self.runtime.image.clone()),
            entrypoint: strings(&[RUNNER_PATH]),
            cmd: strings(&["stdio"]),
            env: Some(self.runtime.environment().map(|(name, value)| format!("{name}={value}")).into()),
            user: Some(format!("{0}:{0}", fresh_uid())),
            hostname: Some("sandbox".into()),
            labels: Some([("loadline.dev/runtime".into(), self.runtime.name.clone())].into()),
            // If this process is killed, stdin closes, the runner exits, and Docker removes the container.
            attach_stdin: Some(true),
            open_stdin: Some(true),
            stdin_once: Some(true),
            host_config: Some(HostConfig {
                auto_remove: Some(true),
                runtime: (self.tier == Tier::Kernel).then(|| GVISOR.into()),
                network_mode: Some("none".into()),
                readonly_rootfs: Some(true),
                tmpfs: Some(
                    self.runtime
                        .folders()
                        .into_iter()
                        .map(|(name, bytes)| (format!("/{name}"), format!("exec,mode=1777,size={bytes}")))
                        .collect(),
                ),
                cap_drop: strings(&["ALL"]),
                security_opt: strings(&["no-new-privileges"]),
                memory: Some(self.runtime.memory.container_bytes()),
                memory_swap: Some(self.runtime.memory.container_bytes()),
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
