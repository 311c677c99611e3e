//! Where the operator dials in.

use std::{
    net::{Ipv4Addr, Ipv6Addr},
    time::Duration,
};

use anyhow::Context;
use futures::{StreamExt, stream::FuturesUnordered};
use loadline_wire::link::{self, Accept, TlsAcceptor};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    time::{Timeout, timeout},
};

const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(10);
const MAX_HANDSHAKES: usize = 64;

pub struct Door {
    listener: TcpListener,
    acceptor: TlsAcceptor,
    /// Side by side, so that a stranger who connects and stays silent does not keep the operator out.
    handshakes: FuturesUnordered<Timeout<Accept<TcpStream>>>,
}

impl Door {
    /// Prints the sidecar's certificate, which tells the operator that it can dial.
    pub async fn open() -> anyhow::Result<Self> {
        let operator = std::env::var(link::OPERATOR_VARIABLE).context(link::OPERATOR_VARIABLE)?;
        let identity = link::Identity::generate()?;
        // The first that the node supports.
        let addresses = [(Ipv6Addr::UNSPECIFIED, link::PORT).into(), (Ipv4Addr::UNSPECIFIED, link::PORT).into()];
        let listener = TcpListener::bind(&addresses[..]).await?;
        println!("{}", identity.certificate());
        Ok(Self { listener, acceptor: identity.acceptor(&operator)?, handshakes: FuturesUnordered::new() })
    }

    pub async fn next_operator(&mut self) -> anyhow::Result<impl AsyncRead + AsyncWrite + use<>> {
        loop {
            tokio::select! {
                accepted = self.listener.accept(), if self.handshakes.len() < MAX_HANDSHAKES => {
                    if let Ok((socket, _)) = accepted && socket.set_nodelay(true).is_ok() {
                        self.handshakes.push(timeout(HANDSHAKE_PATIENCE, self.acceptor.accept(socket)));
                    }
                }
                Some(handshake) = self.handshakes.next() => if let Ok(Ok(link)) = handshake {
                    return Ok(link);
                },
            }
        }
    }
}
