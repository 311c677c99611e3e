//! The broker's inner half. It joins one runner to one operator, once, and keeps refused calls inside the pod.

mod relay;

use std::{
    net::{Ipv4Addr, Ipv6Addr},
    os::{linux::net::SocketAddrExt, unix::net},
    time::Duration,
};

use anyhow::Context;
use futures::{StreamExt, stream::FuturesUnordered};
use loadline_wire::{SIDECAR_SOCKET, link};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, UnixListener, UnixStream},
    signal::unix::{SignalKind, signal},
    time::timeout,
};

/// A pod that no operator has dialled by now has been forgotten.
const LINK_PATIENCE: Duration = Duration::from_secs(600);
const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(10);
const MAX_HANDSHAKES: usize = 64;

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
    let both = async { tokio::try_join!(accept_operator(), accept_runner()) };
    let (operator, runner) = timeout(LINK_PATIENCE, both).await.context("the operator or the runner never came")??;
    relay::run(operator, runner).await
}

/// The runner connects before any guest exists, and the listener is gone afterwards.
async fn accept_runner() -> anyhow::Result<UnixStream> {
    let listener = net::UnixListener::bind_addr(&net::SocketAddr::from_abstract_name(SIDECAR_SOCKET)?)?;
    listener.set_nonblocking(true)?;
    Ok(UnixListener::from_std(listener)?.accept().await?.0)
}

/// Handshakes run side by side, so that a stranger who connects and stays silent does not keep the operator out.
async fn accept_operator() -> anyhow::Result<impl AsyncRead + AsyncWrite> {
    let operator = std::env::var(link::OPERATOR_VARIABLE).context(link::OPERATOR_VARIABLE)?;
    let identity = link::Identity::generate()?;
    let acceptor = identity.acceptor(&operator)?;
    // The first that the node supports.
    let addresses = [(Ipv6Addr::UNSPECIFIED, link::PORT).into(), (Ipv4Addr::UNSPECIFIED, link::PORT).into()];
    let listener = TcpListener::bind(&addresses[..]).await?;
    println!("{}", identity.certificate());

    let mut handshakes = FuturesUnordered::new();
    loop {
        tokio::select! {
            Ok((socket, _)) = listener.accept(), if handshakes.len() < MAX_HANDSHAKES => {
                socket.set_nodelay(true)?;
                handshakes.push(timeout(HANDSHAKE_PATIENCE, acceptor.accept(socket)));
            }
            Some(handshake) = handshakes.next() => if let Ok(Ok(link)) = handshake {
                return Ok(link);
            },
            else => {}
        }
    }
}
