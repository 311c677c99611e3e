//! Passes frames both ways, and puts the fact of a refusal in place of each refused call.

use std::{cell::RefCell, rc::Rc};

use anyhow::{bail, ensure};
use futures::{SinkExt, StreamExt};
use loadline_policy::Policy;
use loadline_wire::{Call, Denial, Frame, Inward, Outward, codec::Codec};
use tokio::{
    io::{AsyncRead, AsyncWrite, split},
    net::{
        UnixStream,
        unix::{OwnedReadHalf, OwnedWriteHalf},
    },
};
use tokio_util::codec::{FramedRead, FramedWrite};

/// Frames that have arrived together are passed on in one write.
const BATCH: usize = 64;

pub struct Relay {
    from_runner: FramedRead<OwnedReadHalf, Codec<Outward>>,
    to_runner: FramedWrite<OwnedWriteHalf, Codec<Inward>>,
    state: Rc<RefCell<State>>,
}

#[derive(Default)]
pub struct State {
    /// What the runner said before any code existed, for an operator that takes over.
    greeting: Vec<Frame<Outward>>,
    is_session: bool,
    has_run: bool,
    is_running: bool,
    policy: Option<Policy>,
}

impl Relay {
    pub fn new(runner: UnixStream) -> (Self, Rc<RefCell<State>>) {
        let ((reader, writer), state) = (runner.into_split(), Rc::<RefCell<State>>::default());
        let (from_runner, to_runner) =
            (FramedRead::new(reader, Codec::default()), FramedWrite::new(writer, Codec::default()));
        (Self { from_runner, to_runner, state: state.clone() }, state)
    }

    /// Returns when the operator hangs up. It is an error when the runner does.
    pub async fn serve(&mut self, operator: impl AsyncRead + AsyncWrite) -> anyhow::Result<()> {
        let (Self { from_runner, to_runner, state }, (reader, writer)) = (self, split(operator));
        let inward = async {
            let mut batches = FramedRead::new(reader, Codec::default()).ready_chunks(BATCH);
            while let Some(batch) = batches.next().await {
                for frame in batch {
                    let Ok(frame) = frame else { return Ok(()) };
                    let frame = state.borrow_mut().learn(frame)?;
                    to_runner.feed(frame).await?;
                }
                to_runner.flush().await?;
            }
            Ok(())
        };
        let outward = async {
            let greeting = futures::stream::iter(state.borrow().greeting.clone()).map(Ok);
            let readable = from_runner.take_while(|frame| std::future::ready(frame.is_ok()));
            let screened = readable.map(|frame| frame.map(|frame| state.borrow_mut().screen(frame)));
            match FramedWrite::new(writer, Codec::default()).send_all(&mut greeting.chain(screened)).await {
                Ok(()) => bail!("the runner has gone"),
                Err(_) => Ok(()),
            }
        };
        tokio::select! {
            ended = inward => ended,
            ended = outward => ended,
        }
    }
}

impl State {
    pub fn is_idle_session(&self) -> bool {
        self.is_session && !self.is_running
    }

    fn learn(&mut self, mut frame: Frame<Inward>) -> anyhow::Result<Frame<Inward>> {
        match &mut frame.head {
            Inward::Keep => self.is_session |= !self.has_run,
            Inward::File { .. } => self.is_running = true,
            Inward::Start(start) => {
                ensure!(self.is_session || !self.has_run, "a pod takes one run only");
                (self.has_run, self.is_running, self.policy) = (true, true, Policy::take_from(start)?);
            }
            Inward::Reply(_) | Inward::Stop => {}
        }
        Ok(frame)
    }

    fn screen(&mut self, frame: Frame<Outward>) -> Frame<Outward> {
        match frame.head {
            Outward::Hello { .. } | Outward::Ready if !self.has_run && self.greeting.len() < 2 => {
                self.greeting.push(frame.clone())
            }
            Outward::Exit(_) => (self.is_running, self.policy) = (false, None),
            Outward::Call(call) if call.is_listing() => return Outward::Call(Call { headers: vec![], ..call }).into(),
            Outward::Call(call) => {
                let id = call.id;
                return match self
                    .policy
                    .as_ref()
                    .ok_or(Denial::NoGrant)
                    .and_then(|policy| policy.judge(call, frame.body))
                {
                    Ok(permit) => {
                        let (call, body) = permit.into_parts();
                        Frame { head: Outward::Call(call), body }
                    }
                    Err(denial) => Outward::Denied { id, denial }.into(),
                };
            }
            _ => {}
        }
        frame
    }
}

#[cfg(test)]
mod tests {
    use loadline_wire::{Ending, Rule, Start};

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
        let mut state = State::default();
        state.learn(start()).unwrap();
        assert_eq!(state.screen(get("/items")), get("/items"));
        assert_eq!(state.screen(get("/payroll")), Outward::Denied { id: 7, denial: Denial::NoRoute }.into());
    }

    #[test]
    fn a_pod_that_has_run_takes_no_second_run_and_cannot_become_a_session() {
        let mut state = State::default();
        state.learn(start()).unwrap();
        state.learn(Inward::Keep.into()).unwrap();
        assert!(state.learn(start()).is_err());
    }

    #[test]
    fn between_a_sessions_runs_nothing_is_admitted_and_it_can_change_hands() {
        let mut state = State::default();
        state.learn(Inward::Keep.into()).unwrap();
        for _ in 0..2 {
            state.learn(start()).unwrap();
            assert!(!state.is_idle_session());
            state.screen(Outward::Exit(Ending::Code(0)).into());
            assert!(state.is_idle_session());
            assert_eq!(state.screen(get("/items")), Outward::Denied { id: 7, denial: Denial::NoGrant }.into());
        }
    }
}
