//! `loadline mcp`: tools for a model. The floor and the profile are the command line's, and no argument reaches them.

mod tools;

use std::{collections::HashSet, path::PathBuf, sync::Arc};

use anyhow::{Context, bail, ensure};
use kube::ResourceExt;
use loadline_api::{Phase, RunSpec, SandboxRun, SandboxSession, SessionPhase, SessionSpec, Tier};
use rmcp::{
    ErrorData, RoleServer, ServerHandler, ServiceExt,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, Implementation, ListToolsResult,
        PaginatedRequestParams, ServerCapabilities, ServerConfig,
    },
    service::RequestContext,
};
use serde_json::{Value, json};
use tokio::sync::{Mutex, OnceCell};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tools::{CloseSession, OpenSession, Report, RunCode};

use crate::{
    backend::{Backend, Control, RunError, Target},
    commands::{
        run::{DEFAULT_TTL_SECONDS, cancel_on_signal, tier_parser},
        session::describe,
    },
    manifests::Manifests,
    terminal,
};

/// Serve run_code, open_session and close_session to an MCP host, over standard input and output.
#[derive(clap::Args)]
pub struct Mcp {
    /// The floor of every run and session.
    #[arg(long, value_name = "TIER", value_parser = tier_parser())]
    min_isolation: Option<Tier>,
    /// The GrantProfile whose routes the code may call.
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// What runs code that names no runtime [default: javascript].
    #[arg(long, value_name = "NAME")]
    runtime: Option<String>,
    /// How long each run may take [default: 30].
    #[arg(long, value_name = "SECONDS")]
    timeout: Option<u64>,
    /// With --local: manifests with the GrantProfile and its Secret.
    #[arg(short, long, value_name = "FILE", requires = "local")]
    filename: Vec<PathBuf>,
    #[command(flatten)]
    target: Target,
}

struct Server {
    options: Mcp,
    backend: Backend,
    /// The model can use only the sessions that it opened, whose floor and profile are this server's.
    sessions: Mutex<HashSet<String>>,
    grant: OnceCell<Value>,
    stopping: CancellationToken,
    calls: TaskTracker,
}

impl Mcp {
    pub async fn execute(self) -> anyhow::Result<u8> {
        let mut backend = Backend::open(&self.target, Manifests::read(&self.filename)?).await?;
        backend.expect_many();
        let (sessions, stopping) = (Mutex::default(), cancel_on_signal()?);
        let server = Arc::new(Server {
            options: self,
            backend,
            sessions,
            grant: OnceCell::new(),
            stopping,
            calls: TaskTracker::new(),
        });
        let serving = async { anyhow::Ok(server.clone().serve(rmcp::transport::stdio()).await?.waiting().await?) };
        let served = server.stopping.run_until_cancelled(serving).await;

        server.stopping.cancel();
        server.calls.close();
        server.calls.wait().await;
        for name in server.sessions.lock().await.drain() {
            let _ = server.backend.close_session(&name).await;
        }
        server.backend.close().await;
        served.transpose().map(|_| 0)
    }
}

impl Server {
    async fn run(&self, spec: RunSpec, cancelled: &CancellationToken) -> Result<SandboxRun, RunError> {
        let Mcp { min_isolation, profile, timeout, runtime, .. } = &self.options;
        let spec = RunSpec {
            minimum_isolation: *min_isolation,
            grant_profile: profile.clone(),
            timeout_seconds: *timeout,
            runtime: spec.runtime.or(runtime.clone().filter(|_| spec.session.is_none())),
            ttl_seconds_after_finished: Some(DEFAULT_TTL_SECONDS),
            ..spec
        };
        let run = SandboxRun { metadata: Default::default(), spec, status: None };
        self.backend.run(run, &Control { cancelled, waiting: &|_| {} }).await
    }

    /// Asked of a sandbox, because the caller need have no right to read GrantProfiles.
    async fn grant(&self) -> anyhow::Result<&Value> {
        let ask = async || {
            // One route at a time, so that a list too long for the output is cut between routes.
            let code = "const { routes, ...rest } = await host.routes(); for (const part of [rest, ...routes]) console.log(JSON.stringify(part))";
            let spec = RunSpec { code: Some(code.into()), runtime: Some("javascript".into()), ..RunSpec::default() };
            let status = self.run(spec, &self.stopping).await?.status.unwrap_or_default();
            ensure!(status.phase == Some(Phase::Succeeded), "{}", status.message.unwrap_or_default());
            let printed = status.result.and_then(|result| result.output.stdout).unwrap_or_default();
            Ok(printed.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()).collect())
        };
        self.grant.get_or_try_init(ask).await
    }

    async fn run_code(&self, call: RunCode, cancelled: &CancellationToken) -> anyhow::Result<CallToolResult> {
        if let Some(name) = &call.session {
            ensure!(self.sessions.lock().await.contains(name), "there is no open session {name:?}: call open_session");
        }
        Ok(Report::of(self.run(call.into_spec(), cancelled).await))
    }

    async fn open_session(&self, call: OpenSession, cancelled: &CancellationToken) -> anyhow::Result<CallToolResult> {
        let (runtime, minimum_isolation) = (call.runtime.or(self.options.runtime.clone()), self.options.min_isolation);
        let spec = SessionSpec {
            runtime,
            minimum_isolation,
            ttl_seconds_after_finished: Some(DEFAULT_TTL_SECONDS),
            ..SessionSpec::default()
        };
        let session = SandboxSession { metadata: Default::default(), spec, status: None };
        let session = self.backend.open_session(session, &Control { cancelled, waiting: &|_| {} }).await?;
        if session.phase() != Some(SessionPhase::Open) {
            return Ok(Report::refusal(describe(&session), session.status.and_then(|status| status.reason)));
        }
        self.sessions.lock().await.insert(session.name_any());
        Ok(CallToolResult::structured(
            json!({"session": session.name_any(), "isolation": session.status.and_then(|status| status.isolation)}),
        ))
    }

    async fn close_session(&self, CloseSession { session }: CloseSession) -> anyhow::Result<CallToolResult> {
        ensure!(self.sessions.lock().await.remove(&session), "there is no open session {session:?}");
        let closed = self.backend.close_session(&session).await?;
        Ok(CallToolResult::structured(
            json!({"session": session, "runs": closed.status.and_then(|status| status.runs)}),
        ))
    }

    async fn call(
        &self,
        request: CallToolRequestParams,
        cancelled: &CancellationToken,
    ) -> anyhow::Result<CallToolResult> {
        let (arguments, wrong) = (Value::from(request.arguments.unwrap_or_default()), "the arguments are not valid");
        match &*request.name {
            "run_code" => self.run_code(serde_json::from_value(arguments).context(wrong)?, cancelled).await,
            "open_session" => self.open_session(serde_json::from_value(arguments).context(wrong)?, cancelled).await,
            "close_session" => self.close_session(serde_json::from_value(arguments).context(wrong)?).await,
            other => bail!("there is no tool {other:?}"),
        }
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("loadline", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let calls = match &self.options.profile {
            None => "It can call no API.".to_owned(),
            Some(_) => tools::describe_grant(
                self.grant()
                    .await
                    .inspect_err(|error| terminal::note(format!("cannot list the routes: {error:#}")))
                    .ok(),
            ),
        };
        Ok(ListToolsResult::with_all_items(tools::list(
            self.options.runtime.as_deref().unwrap_or("javascript"),
            &calls,
        )))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let cancelled = self.stopping.child_token();
        let relay = async {
            context.ct.cancelled().await;
            cancelled.cancel();
            std::future::pending().await
        };
        let called = tokio::select!(called = self.calls.track_future(self.call(request, &cancelled)) => called, never = relay => never);
        Ok(called.unwrap_or_else(|error| Report::of(Err(RunError::NotCreated(error)))).into())
    }
}
