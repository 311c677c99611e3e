mod batch;
mod confine;
mod guest;
mod memory;
mod probe;
mod supervisor;
mod workshop;

use std::io::{self, Write};

use loadline_wire::{BytesMut, Frame, Outward};

pub fn main() -> anyhow::Result<()> {
    match std::env::args().nth(1).as_deref() {
        Some("sidecar") => supervisor::over_sidecar(),
        Some("stdio") => supervisor::over_stdio(),
        Some("batch") => batch::run(std::env::args().nth(2).zip(std::env::args().nth(3))),
        Some(guest::ARGUMENT) => guest::run(),
        _ => anyhow::bail!("usage: loadline-runner sidecar | stdio | batch [FILE SECONDS]"),
    }
}

fn send(mut stream: impl Write, head: Outward) -> io::Result<()> {
    let mut bytes = BytesMut::new();
    Frame::from(head).encode(&mut bytes).map_err(io::Error::other)?;
    stream.write_all(&bytes)
}
