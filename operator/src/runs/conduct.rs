//! One run, from first sight to its final status.
//!
//! Every write is guarded by the version last read, and code is sent only once `Running` is stored with this attempt's
//! id. So whatever crashes, retries or competes, at most one attempt sends it, and `Refused` can never follow it.

use std::{pin::pin, sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use loadline_api::{self as api, OUTPUT_LIMIT, Refusal, RefusalReason::*, SandboxRun};
use loadline_sandbox::{Attempt, Plan, Pool, Sandbox, status};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::Stored;
use crate::{context::Context, report};

/// How long a run waits for the profile, Secret or namespace that was applied along with it.
const APPLY_RACE_GRACE: Duration = Duration::from_secs(3);
/// A shorter wait is not worth a write.
const PENDING_AFTER: Duration = Duration::from_millis(100);
const RECHECK_INTERVAL: Duration = Duration::from_secs(1);
/// How long past a run's deadline an operator that still exists may take to store the result.
const RESULT_GRACE: Duration = Duration::from_secs(120);

pub async fn run(context: Arc<Context>, stored: Stored, cancelled: CancellationToken) {
    let mut conductor = Conductor { context, stored, cancelled, seen: Instant::now() };
    while !conductor.stored.is_over() && !conductor.context.draining.is_cancelled() {
        match conductor.stored.run.status.as_ref().and_then(|status| status.attempt.clone()) {
            Some(attempt) => conductor.look_after(&attempt).await,
            None => conductor.start().await,
        }
    }
}

struct Conductor {
    context: Arc<Context>,
    stored: Stored,
    cancelled: CancellationToken,
    seen: Instant,
}

enum NoStart {
    Refused(Refusal),
    /// Something has changed: look at the run again.
    Reconsider,
}

impl From<Refusal> for NoStart {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl Conductor {
    async fn start(&mut self) {
        let (cancelled, draining) = (self.cancelled.clone(), self.context.draining.clone());
        let prepared = tokio::select! {
            biased;
            () = draining.cancelled() => return,
            () = cancelled.cancelled() => Err(Cancelled.because("the run was cancelled before it started").into()),
            prepared = self.prepare() => prepared,
        };
        match prepared {
            Ok(attempt) => self.execute(attempt).await,
            Err(NoStart::Refused(refusal)) => {
                if self.stored.write(status::refused(&self.stored.run, &refusal)).await.is_ok() || self.was_refused() {
                    report::refusal(&self.context, &self.stored.run, &refusal);
                }
            }
            Err(NoStart::Reconsider) => {}
        }
    }

    fn was_refused(&self) -> bool {
        self.stored.run.phase() == Some(api::Phase::Refused)
    }

    async fn prepare(&mut self) -> Result<Attempt, NoStart> {
        if let Some(fault) = &self.stored.unreadable {
            let fault: String = fault.chars().take(200).collect();
            return Err(InvalidRequest.because(format!("this operator cannot read the run: {fault}")).into());
        }
        let context = self.context.clone();
        let plan = self.admit().await?;
        plan.prepare().await?;
        let sandbox = self.queue(&context.site.pools[plan.offer()]).await?;
        // A profile or a floor may have changed during the wait.
        let current = self.admit().await?;
        if current.offer() != plan.offer() {
            return Err(NoStart::Reconsider);
        }
        Ok(Attempt::new(current, sandbox)?)
    }

    async fn admit(&self) -> Result<Plan, Refusal> {
        let (Context { cache, site, .. }, run) = (&*self.context, &self.stored.run);
        let mut changes = cache.subscribe().await;
        loop {
            let admitted = cache.with_surroundings(run, |around| site.rules.admit(run, around));
            let admitted = admitted.unwrap_or_else(|| {
                Err(EnvironmentUnavailable.because("the operator has not seen this namespace yet: try again"))
            });
            let may_pass = matches!(&admitted, Err(Refusal { reason: GrantDenied | EnvironmentUnavailable, .. }));
            if !may_pass || timeout_at(self.seen + APPLY_RACE_GRACE, changes.changed()).await.is_err() {
                return admitted;
            }
        }
    }

    async fn queue(&mut self, pool: &Pool) -> Result<Sandbox, NoStart> {
        let mut taken = pin!(pool.take(&self.stored.run.namespace().unwrap_or_default()));
        let (mut patience, most) = (PENDING_AFTER, self.context.limits.max_queue_seconds);
        loop {
            if let Ok(sandbox) = timeout(patience, &mut taken).await {
                return Ok(sandbox?);
            }
            patience = RECHECK_INTERVAL;
            let trouble = pool.state().trouble;
            if self.seen.elapsed().as_secs() >= most {
                let (reason, cause) = trouble
                    .map_or((Capacity, "try again, or raise the pool's max".into()), |cause| {
                        (EnvironmentUnavailable, cause)
                    });
                return Err(reason.because(format!("no sandbox was free within {most} s: {cause}")).into());
            }
            let message =
                trouble.map_or("waiting for a sandbox".into(), |cause| format!("waiting for a sandbox: {cause}"));
            let run = &self.stored.run;
            if run.status.as_ref().and_then(|status| status.message.as_ref()) != Some(&message) {
                let _ = self.stored.write(status::pending(run, "WaitingForSandbox", &message)).await;
                if !self.may_start() {
                    return Err(NoStart::Reconsider);
                }
            }
        }
    }

    fn may_start(&self) -> bool {
        let Stored { run, is_gone, .. } = &self.stored;
        !is_gone && run.phase().is_none_or(|phase| phase == api::Phase::Pending) && !run.spec.is_cancelled()
    }

    /// Stores `Running`, and returns whether it was stored for this attempt.
    async fn claim(&mut self, claim: api::Attempt) -> bool {
        loop {
            let written = self.stored.write(status::running(&self.stored.run, claim.clone())).await;
            let holder = self.stored.run.status.as_ref().and_then(|status| status.attempt.as_ref());
            if written.is_ok() || (!self.stored.is_gone && holder.is_some_and(|holder| holder.id == claim.id)) {
                return true;
            }
            if !self.may_start() || self.context.draining.is_cancelled() {
                return false;
            }
        }
    }

    async fn execute(&mut self, attempt: Attempt) {
        let still_admitted = still_admitted(self.context.clone(), &self.stored.run);
        if !self.claim(attempt.claim(&self.context.peers.me)).await {
            return;
        }
        let (queued, began) = (self.seen.elapsed(), Instant::now());
        let finished = attempt.execute(&self.stored.run, still_admitted, self.cancelled.cancelled()).await;
        let times = report::Times { queued, ran: began.elapsed() };

        let mut output_limit = OUTPUT_LIMIT;
        let status = loop {
            let status = finished.status(&self.stored.run, output_limit);
            match self.stored.write(status.clone()).await {
                Err(unconfirmed) if !self.stored.is_over() => output_limit /= if unconfirmed.too_large { 4 } else { 1 },
                _ => break status,
            }
        };
        report::ending(&self.context, &self.stored.run, &status, Some((&finished, times)));
    }

    /// For a run that is `Running` but not in this task's hands.
    async fn look_after(&mut self, attempt: &api::Attempt) {
        let peers = &self.context.peers;
        let is_overdue = Timestamp::now()
            .duration_since(attempt.deadline.0)
            .try_into()
            .is_ok_and(|late: Duration| late > RESULT_GRACE);
        if is_overdue || attempt.operator == peers.me || peers.is_gone(&attempt.operator).await {
            let status = status::abandoned(&self.stored.run, attempt);
            if self.stored.write(status.clone()).await.is_ok() {
                report::ending(&self.context, &self.stored.run, &status, None);
            }
        } else {
            sleep(RECHECK_INTERVAL).await;
            self.stored.read().await;
        }
    }
}

fn still_admitted(context: Arc<Context>, run: &SandboxRun) -> impl Fn() -> bool + Send + Sync + use<> {
    let (profile, namespace) =
        (run.spec.grant_profile.clone().unwrap_or_default(), run.namespace().unwrap_or_default());
    let uid = context.cache.profile_uid(&profile);
    move || context.cache.admits(&profile, &uid, &namespace)
}
