//! One run in one sandbox.

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp};
use kube::ResourceExt;
use loadline_api::{self as api, Outcome, Placement, Refusal, RefusalReason, RunResult, RunStatus, SandboxRun};
use loadline_broker::{Advised, Broker, Caller, Trace};
use loadline_wire::{Ending, Frame, Inward, Start};
use uuid::Uuid;

use crate::{
    Plan, Sandbox,
    execute::{Output, converse},
    status::{self, Ended},
};

pub struct Attempt {
    id: Uuid,
    plan: Plan,
    sandbox: Sandbox,
    placement: Placement,
}

pub struct Finished {
    pub trace: Trace,
    pub advised: Advised,
    ended: Ended,
    exit_code: Option<u8>,
    output: Output,
    /// A sandbox whose guest has stopped is kept until the result is stored, so that its teardown does not slow that.
    _spent: Option<Sandbox>,
}

impl Attempt {
    /// The last check of the floor, against this sandbox's own evidence.
    pub fn new(plan: Plan, sandbox: Sandbox) -> Result<Self, Refusal> {
        let (proof, floor, grant) = (sandbox.proof.clone(), plan.floor, plan.grant.as_deref());
        if proof.tier < floor {
            let fault = format!("the floor in force is {floor}, and the sandbox proved only {}", proof.tier);
            return Err(RefusalReason::InsufficientIsolation.because(fault));
        }
        let placement = Placement {
            provider: proof.provider.to_owned(),
            isolation: proof.tier,
            floor,
            evidence: proof.evidence,
            image_digest: proof.image_digest,
            sandbox_uid: proof.uid,
            grant_profile: grant.map(|grant| grant.name.clone()),
            grant_generation: grant.and_then(|grant| grant.generation),
            grant_sha256: grant.map(|grant| grant.sha256.clone()),
            started_at: MicroTime(Timestamp::now()),
        };
        Ok(Self { id: Uuid::new_v4(), plan, sandbox, placement })
    }

    /// What an operator stores with `Running`, before it may call [`Attempt::execute`].
    pub fn claim(&self, operator: &str) -> api::Attempt {
        let deadline = MicroTime(Timestamp::now().checked_add(self.plan.timeout).unwrap_or(Timestamp::MAX));
        api::Attempt {
            id: self.id.to_string(),
            operator: operator.to_owned(),
            deadline,
            placement: self.placement.clone(),
        }
    }

    pub async fn execute(
        self,
        run: &SandboxRun,
        still_admitted: impl Fn() -> bool + Send + Sync + 'static,
        cancelled: impl Future<Output = ()>,
    ) -> Finished {
        let Self { plan: Plan { timeout, grant, .. }, mut sandbox, placement, .. } = self;
        let (namespace, run_uid) = (run.namespace().unwrap_or_default(), run.uid().unwrap_or_default());
        let broker =
            Broker::new(grant, Caller { namespace, run_uid, timeout, still_admitted: Box::new(still_admitted) });
        let (high, low) = Uuid::new_v4().as_u64_pair();
        let head = Inward::Start(Start { seed: high ^ low, ..broker.start() });
        let start = Frame { head, body: run.spec.code.clone().unwrap_or_default().into() };

        let mut output = Output::default();
        let stop = tokio::select! {
            biased;
            () = cancelled => Stop::Cancelled,
            () = tokio::time::sleep(timeout) => Stop::Deadline(timeout.as_secs()),
            ending = converse(&mut sandbox.link, &broker, start, &mut output) => ending.map_or_else(Stop::Broken, Stop::Guest),
        };
        let stop = match stop {
            Stop::Broken(_) if sandbox.keeper.ran_out_of_memory().await => Stop::Guest(Ending::OutOfMemory),
            stop => stop,
        };
        let spent = matches!(stop, Stop::Guest(_)).then_some(sandbox);
        let (outcome, exit_code, message) = stop.explain();
        let trace = broker.into_trace();
        let ended = Ended { outcome, message, placement, at: Timestamp::now() };
        Finished { advised: trace.advise(), trace, ended, exit_code, output, _spent: spent }
    }
}

enum Stop {
    Guest(Ending),
    Deadline(u64),
    Cancelled,
    Broken(String),
}

impl Stop {
    /// The exit codes are the shell's for the same events.
    fn explain(self) -> (Outcome, Option<u8>, String) {
        match self {
            Self::Guest(Ending::Code(0)) => (Outcome::Completed, Some(0), "the code exited with 0".into()),
            Self::Guest(Ending::Code(code)) => {
                (Outcome::NonZeroExit, Some(code), format!("the code exited with {code}: see status.result.stderr"))
            }
            Self::Guest(Ending::OutOfMemory) => (
                Outcome::OutOfMemory,
                Some(137),
                "the code passed its runtime's memory limit: hold less data at once".into(),
            ),
            Self::Deadline(seconds) => (
                Outcome::TimedOut,
                Some(124),
                format!("the code was stopped after {seconds} s: do less, or raise timeoutSeconds"),
            ),
            Self::Cancelled => {
                (Outcome::Cancelled, Some(130), "the code was stopped because the run was cancelled".into())
            }
            Self::Broken(cause) => {
                (Outcome::SandboxLost, None, format!("the sandbox was lost ({cause}). {}", status::LOST_ADVICE))
            }
        }
    }
}

impl Finished {
    /// The final status, with up to `output_limit` bytes of each stream.
    pub fn status(&self, run: &SandboxRun, output_limit: usize) -> RunStatus {
        let [stdout, stderr] = &self.output;
        let result = RunResult::new(self.exit_code, stdout, stderr, output_limit);
        let findings = Some(self.advised.for_caller.clone()).filter(|findings| !findings.is_empty());
        RunStatus { findings, ..status::ended(run, self.ended.clone(), Some(result), Some(self.trace.summary())) }
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use loadline_api::{OUTPUT_LIMIT, Phase, RecordError, RunSpec, Tier};
    use loadline_wire::{BytesMut, Outward, Stream};
    use tokio::io::AsyncWriteExt;

    use super::*;
    use crate::{Offer, Rules, Surroundings, pool::tests::sandbox};

    fn run() -> SandboxRun {
        let mut run = SandboxRun::new("run", RunSpec { code: Some("1".into()), ..RunSpec::default() });
        (run.metadata.namespace, run.metadata.uid) = (Some("agents".into()), Some("uid".into()));
        run
    }

    fn plan(tier: Tier) -> Plan {
        let rules =
            Rules { offers: vec![Offer { tier, runtime: "javascript".into() }], floor: None, max_timeout_seconds: 9 };
        rules.admit(&run(), &Surroundings { namespace_labels: &Default::default(), profile: None }).unwrap()
    }

    fn frame(head: Outward, body: &[u8]) -> Vec<u8> {
        let mut bytes = BytesMut::new();
        Frame { head, body: body.to_vec().into() }.encode(&mut bytes).unwrap();
        bytes.into()
    }

    /// Runs against a runner that says `bytes`, and then nothing.
    async fn hearing(bytes: Vec<u8>) -> SandboxRun {
        let ((sandbox, mut runner), mut run) = (sandbox(), run());
        let attempt = Attempt::new(plan(Tier::Container), sandbox).unwrap();
        let (finished, _) = tokio::join!(attempt.execute(&run, || true, pending()), runner.write_all(&bytes));
        run.status = Some(finished.status(&run, OUTPUT_LIMIT));
        run
    }

    #[test]
    fn a_sandbox_below_the_floor_gets_no_code() {
        let refusal = Attempt::new(plan(Tier::Kernel), sandbox().0).err().unwrap();
        assert_eq!(refusal.reason, RefusalReason::InsufficientIsolation);
    }

    #[tokio::test(start_paused = true)]
    async fn a_lying_runner_loses_its_own_run_and_gains_nothing() {
        let hello = Outward::Hello { protocol: 1, probe: loadline_wire::Probe { gvisor: true, ..Default::default() } };
        for bytes in [vec![0xff; 8], b"\0\0\0\x02\0\0\0\0{}".to_vec(), frame(hello, b"")] {
            let run = hearing(bytes).await;
            let record = run.checked_record().unwrap();
            assert_eq!((record.phase, record.placement.isolation), (Phase::Lost, Tier::Container));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_deadline_and_the_output_cap_hold_without_the_runners_help() {
        let status = hearing(frame(Outward::Output(Stream::Stdout), &[b'a'; 50_000]).repeat(9)).await.status.unwrap();
        let result = status.result.unwrap();
        assert_eq!(status.reason.as_deref(), Some("TimedOut"));
        assert_eq!((result.stdout.unwrap().len(), result.stdout_truncated), (OUTPUT_LIMIT, true));
    }

    #[tokio::test(start_paused = true)]
    async fn a_record_notices_what_was_altered() {
        let honest = hearing(frame(Outward::Exit(Ending::Code(0)), b"")).await;
        let altered = |alter: fn(&mut RunSpec, &mut RunStatus)| {
            let mut run = honest.clone();
            alter(&mut run.spec, run.status.as_mut().unwrap());
            run.checked_record().map(drop)
        };
        assert_eq!(altered(|spec, _| spec.ttl_seconds_after_finished = Some(1)), Ok(()));
        assert_eq!(altered(|spec, _| spec.code = Some("2".into())), Err(RecordError::Mismatch("requestSha256")));
        assert_eq!(altered(|_, status| status.result = None), Err(RecordError::Mismatch("resultSha256")));
        assert_eq!(altered(|_, status| status.calls = None), Err(RecordError::Mismatch("callsSha256")));
        assert_eq!(altered(|_, status| status.isolation = Some(Tier::Vm)), Err(RecordError::Mismatch("isolation")));
        assert_eq!(
            altered(|_, status| status.record.as_mut().unwrap().placement.floor = Tier::Process),
            Err(RecordError::Mismatch("sha256"))
        );
    }
}
