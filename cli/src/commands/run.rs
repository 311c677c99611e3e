use std::path::PathBuf;

use anyhow::{Context, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use kube::ResourceExt;
use loadline_api::{Phase, RunSpec, RunStatus, SandboxRun, Tier};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::{
    backend::{Backend, Control, RunError, Target},
    manifests::{Manifests, read_text},
    terminal,
};

/// Nothing ran.
pub const REFUSED: u8 = 125;
/// The code may have run.
pub const LOST: u8 = 123;
/// So that a busy agent does not fill etcd.
pub const DEFAULT_TTL_SECONDS: u64 = 3600;

/// Run a script, or the SandboxRuns in manifests.
#[derive(clap::Args)]
#[command(
    after_help = "The code's output and exit code pass through. Exit code 125 means that the run was refused and \
    nothing ran; 123 that it was lost and may have run. Code that exits with either is reported as 1."
)]
pub struct Run {
    /// The script, or - for standard input.
    #[arg(required_unless_present = "filename")]
    script: Option<PathBuf>,
    /// Manifests with SandboxRuns. With --local, their GrantProfiles and Secrets are used too.
    #[arg(short, long, value_name = "FILE")]
    filename: Vec<PathBuf>,
    /// The floor: the weakest sandbox to accept. It never lowers a manifest's.
    #[arg(long, value_name = "TIER", value_parser = tier_parser())]
    min_isolation: Option<Tier>,
    /// The GrantProfile whose routes the code may call.
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// How long the code may run [default: 30].
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..))]
    timeout: Option<u64>,
    /// How long the cluster keeps the finished run [default: 3600 for a script].
    #[arg(long, value_name = "SECONDS")]
    ttl: Option<u64>,
    /// Print the whole finished resource in place of the code's output.
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    target: Target,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Json,
    Yaml,
}

pub fn tier_parser() -> impl TypedValueParser<Value = Tier> {
    PossibleValuesParser::new(Tier::ALL.map(<&str>::from)).try_map(|name| name.parse::<Tier>())
}

impl Run {
    pub async fn execute(self) -> anyhow::Result<u8> {
        let mut manifests = Manifests::read(&self.filename)?;
        let runs = self.runs(std::mem::take(&mut manifests.runs))?;
        if self.target.local.is_none() && !(manifests.profiles.is_empty() && manifests.secrets.is_empty()) {
            terminal::note("the cluster's own GrantProfiles and Secrets are used, not those in the files");
        }
        let backend = Backend::open(&self.target, manifests).await?;
        let exit_code = self.run_all(&backend, runs).await;
        backend.close().await;
        exit_code
    }

    fn runs(&self, from_manifests: Vec<SandboxRun>) -> anyhow::Result<Vec<SandboxRun>> {
        let mut runs = from_manifests;
        // With a script, the manifests are there for their profiles.
        if let Some(script) = &self.script {
            let spec = RunSpec {
                code: Some(read_text(script)?),
                ttl_seconds_after_finished: Some(DEFAULT_TTL_SECONDS),
                ..RunSpec::default()
            };
            runs = vec![SandboxRun { metadata: Default::default(), spec, status: None }];
        }
        ensure!(!runs.is_empty(), "the files hold no SandboxRun: add one, or give a script");
        for run in &mut runs {
            if let Some((stated, asked)) = run.namespace().zip(self.target.cluster.namespace.as_ref()) {
                ensure!(stated == *asked, "{} is for the namespace {stated}, not {asked}", run.name_any());
            }
            let spec = &mut run.spec;
            spec.minimum_isolation = spec.minimum_isolation.max(self.min_isolation);
            spec.grant_profile = self.profile.clone().or(spec.grant_profile.take());
            spec.timeout_seconds = self.timeout.or(spec.timeout_seconds);
            spec.ttl_seconds_after_finished = self.ttl.or(spec.ttl_seconds_after_finished);
        }
        Ok(runs)
    }

    /// Runs them in order. A refusal is the answer only if no run's code ran.
    async fn run_all(&self, backend: &Backend, runs: Vec<SandboxRun>) -> anyhow::Result<u8> {
        let cancelled = cancel_on_signal()?;
        let control = Control { cancelled: &cancelled, waiting: &|cause| terminal::note(cause) };
        let mut codes = vec![];
        for run in runs.into_iter().take_while(|_| !cancelled.is_cancelled()) {
            codes.push(match backend.run(run, &control).await {
                Ok(finished) => self.show(&finished)?,
                Err(error) => {
                    let code = if matches!(error, RunError::NotCreated(_)) { REFUSED } else { LOST };
                    terminal::note(format!("{:#}", anyhow::Error::from(error)));
                    code
                }
            });
        }
        Ok(match codes.iter().find(|&&code| code != 0) {
            _ if codes.contains(&LOST) => LOST,
            Some(&REFUSED) if codes.iter().any(|&code| code != REFUSED) => 1,
            first_failure => first_failure.copied().unwrap_or(0),
        })
    }

    fn show(&self, run: &SandboxRun) -> anyhow::Result<u8> {
        let status = run.status.as_ref().context("a finished run has a status")?;
        match (self.output, &status.result) {
            (Some(Format::Json), _) => terminal::print(format!("{}\n", serde_json::to_string_pretty(run)?).as_bytes())?,
            (Some(Format::Yaml), _) => terminal::print(format!("---\n{}", serde_yaml::to_string(run)?).as_bytes())?,
            (None, Some(result)) => {
                terminal::print(&result.stdout_bytes()?)?;
                terminal::print_error(&result.stderr_bytes()?)?;
            }
            (None, None) => {}
        }
        summary(&run.name_any(), status).into_iter().for_each(terminal::note);
        Ok(exit_code(status))
    }
}

/// The first signal cancels the run and waits for its end. A second one leaves at once.
pub fn cancel_on_signal() -> anyhow::Result<CancellationToken> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let cancelled = CancellationToken::new();
    let canceller = cancelled.clone();
    tokio::spawn(async move {
        let mut next = async || tokio::select!(_ = interrupt.recv() => {}, _ = terminate.recv() => {});
        next().await;
        terminal::note("cancelling; interrupt again to leave without waiting");
        canceller.cancel();
        next().await;
        std::process::exit(LOST.into());
    });
    Ok(cancelled)
}

fn exit_code(status: &RunStatus) -> u8 {
    match (status.phase, status.result.as_ref().and_then(|result| result.exit_code)) {
        (Some(Phase::Refused), _) => REFUSED,
        (Some(Phase::Lost), _) | (_, None) => LOST,
        // Otherwise code could claim that it never ran, and be run again.
        (_, Some(REFUSED | LOST)) => 1,
        (_, Some(code)) => code,
    }
}

fn summary(name: &str, status: &RunStatus) -> Vec<String> {
    let (phase, reason) = (status.phase.map_or("", Into::into), status.reason.as_deref().unwrap_or_default());
    let mut line = format!("{name} {phase}");
    if let Some(record) = &status.record {
        line += &format!(" at {} (floor {})", record.placement.isolation, record.placement.floor);
    }
    if let Some(calls) = status.calls.as_ref().filter(|calls| calls.total > 0) {
        line += &format!(", calls: {}, denied: {}", calls.total, calls.denied);
    }
    let result = status.result.clone().unwrap_or_default();
    match (reason, result.exit_code) {
        ("Completed", _) => {}
        ("NonZeroExit", Some(code)) => line += &format!(": exit code {code}"),
        _ => line += &format!(": {reason}: {}", status.message.as_deref().unwrap_or_default()),
    }
    let cut =
        [("stdout", result.stdout_truncated), ("stderr", result.stderr_truncated)].into_iter().filter(|(_, cut)| *cut);
    let advice =
        status.findings.iter().flatten().map(|finding| format!("advice ({}): {}", finding.pattern, finding.message));
    [line].into_iter().chain(cut.map(|(stream, _)| format!("{stream} was cut at its limit"))).chain(advice).collect()
}
