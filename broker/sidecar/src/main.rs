//! The broker's inner half. It joins one runner to the operator, and keeps refused calls inside the pod.

mod door;
mod relay;

use std::{
    os::{linux::net::SocketAddrExt, unix::net},
    time::Duration,
};

use anyhow::Context;
use door::Door;
use loadline_wire::SIDECAR_SOCKET;
use relay::Relay;
use tokio::{
    net::{UnixListener, UnixStream},
    signal::unix::{SignalKind, signal},
    time::timeout,
};

/// A pod that no operator has dialled by now has been forgotten.
const LINK_PATIENCE: Duration = Duration::from_secs(600);

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    // The first process of a container ignores SIGTERM unless it asks for it.
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        served = serve() => served,
        _ = terminate.recv() => Ok(()),
    }
}

async fn serve() -> anyhow::Result<()> {
    let mut door = Door::open().await?;
    let both = async { tokio::try_join!(door.next_operator(), accept_runner()) };
    let (mut operator, runner) =
        timeout(LINK_PATIENCE, both).await.context("the operator or the runner never came")??;
    let (mut relay, state) = Relay::new(runner);
    loop {
        // Only an idle session changes hands. In any other pod, a second link or a lost one ends the pod.
        let successor = tokio::select! {
            ended = relay.serve(operator) => ended.map(|()| None)?,
            next = door.next_operator() => Some(next?),
        };
        if !state.borrow().is_idle_session() {
            return Ok(());
        }
        operator = match successor {
            Some(next) => next,
            None => {
                timeout(LINK_PATIENCE, door.next_operator()).await.context("no operator took the session over")??
            }
        };
    }
}

/// The runner connects before any guest exists, and the listener is gone afterwards.
async fn accept_runner() -> anyhow::Result<UnixStream> {
    let listener = net::UnixListener::bind_addr(&net::SocketAddr::from_abstract_name(SIDECAR_SOCKET)?)?;
    listener.set_nonblocking(true)?;
    Ok(UnixListener::from_std(listener)?.accept().await?.0)
}
