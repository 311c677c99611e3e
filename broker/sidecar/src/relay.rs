//! Passes frames both ways, and puts the fact of a refusal in place of each refused call.

use std::sync::OnceLock;

use anyhow::bail;
use futures::{StreamExt, TryStreamExt, future::ready};
use loadline_policy::Policy;
use loadline_wire::{Denial, Frame, Inward, Outward, codec::Codec};
use tokio::io::{AsyncRead, AsyncWrite, split};
use tokio_util::codec::{FramedRead, FramedWrite};

/// Returns when either end hangs up.
pub async fn run(operator: impl AsyncRead + AsyncWrite, runner: impl AsyncRead + AsyncWrite) -> anyhow::Result<()> {
    let ((from_operator, to_operator), (from_runner, to_runner)) = (split(operator), split(runner));
    let policy = OnceLock::new();
    let inward = FramedRead::new(from_operator, Codec::default())
        .err_into()
        .and_then(|frame| ready(learn(&policy, frame)))
        .forward(futures::SinkExt::sink_err_into(FramedWrite::new(to_runner, Codec::default())));
    let outward = FramedRead::new(from_runner, Codec::default())
        .map_ok(|frame| screen(policy.get().and_then(Option::as_ref), frame))
        .forward(FramedWrite::new(to_operator, Codec::default()));
    tokio::select! {
        ended = inward => ended,
        ended = outward => Ok(ended?),
    }
}

/// Takes the run's policy out of its `Start` frame.
fn learn(policy: &OnceLock<Option<Policy>>, mut frame: Frame<Inward>) -> anyhow::Result<Frame<Inward>> {
    if let Inward::Start(start) = &mut frame.head {
        let seed = start.seed;
        if policy.set(Policy::from_start(std::mem::take(start))?).is_err() {
            bail!("a pod takes one run only");
        }
        start.seed = seed;
    }
    Ok(frame)
}

fn screen(policy: Option<&Policy>, frame: Frame<Outward>) -> Frame<Outward> {
    let Outward::Call(call) = frame.head else { return frame };
    let id = call.id;
    match policy.ok_or(Denial::NoGrant).and_then(|policy| policy.judge(call, frame.body)) {
        Ok(permit) => {
            let (call, body) = permit.into_parts();
            Frame { head: Outward::Call(call), body }
        }
        Err(denial) => Outward::Denied { id, denial }.into(),
    }
}

#[cfg(test)]
mod tests {
    use loadline_wire::{Call, Rule, Start};

    use super::*;

    fn start() -> Frame<Inward> {
        let rule = Rule { route: "GET /items".into(), ..Rule::default() };
        Inward::Start(Start { rules: Some(vec![rule]), ..Start::default() }).into()
    }

    fn get(target: &str) -> Frame<Outward> {
        Outward::Call(Call { id: 7, method: "GET".into(), target: target.into(), headers: vec![] }).into()
    }

    #[test]
    fn only_the_fact_of_a_refusal_leaves_the_pod() {
        let policy = OnceLock::new();
        learn(&policy, start()).unwrap();
        let policy = policy.get().unwrap().as_ref();
        assert_eq!(screen(policy, get("/items")), get("/items"));
        assert_eq!(screen(policy, get("/payroll")), Outward::Denied { id: 7, denial: Denial::NoRoute }.into());
        assert_eq!(screen(None, get("/items")), Outward::Denied { id: 7, denial: Denial::NoGrant }.into());
    }

    #[test]
    fn a_second_run_is_refused() {
        let policy = OnceLock::new();
        assert!(learn(&policy, start()).is_ok());
        assert!(learn(&policy, start()).is_err());
    }
}
