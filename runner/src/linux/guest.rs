//! The JavaScript guest as a process, with the stream on its standard input and output.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::fd::AsFd,
    process, thread,
    time::{Duration, Instant},
};

use anyhow::anyhow;
use loadline_javascript::{Guest, Outside, STACK_BYTES};
use loadline_wire::Outward;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    process::{Signal, set_parent_process_death_signal},
};

use super::{memory, send};

pub const ARGUMENT: &str = "javascript";

pub fn run() -> anyhow::Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    memory::limit_to(memory::guest_limit()?.try_into()?);
    let engine = thread::Builder::new().stack_size(STACK_BYTES * 2).spawn(serve)?;
    engine.join().map_err(|_| anyhow!("the engine panicked"))?
}

fn serve() -> anyhow::Result<()> {
    // Files rather than std's handles, which buffer.
    let input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let guest = Guest::new(Box::new(Streams { input, output: output.try_clone()?, began: Instant::now() }))?;
    send(output, Outward::Ready)?;
    guest.serve()
}

struct Streams {
    input: File,
    output: File,
    began: Instant,
}

impl Outside for Streams {
    fn send(&self, bytes: &[u8]) {
        if (&self.output).write_all(bytes).is_err() {
            self.halt();
        }
    }

    fn receive(&self, buffer: &mut [u8], patience: Option<Duration>) -> usize {
        if let Some(patience) = patience.and_then(|patience| Timespec::try_from(patience).ok())
            && poll(&mut [PollFd::new(&self.input, PollFlags::IN)], Some(&patience)) != Ok(1)
        {
            return 0;
        }
        match (&self.input).read(buffer) {
            Ok(count @ 1..) => count,
            _ => self.halt(),
        }
    }

    fn now(&self) -> Duration {
        self.began.elapsed()
    }

    /// Waits for the stream to end, so that tearing this process down does not compete with storing its result.
    fn halt(&self) -> ! {
        let _ = io::copy(&mut &self.input, &mut io::sink());
        process::exit(0)
    }
}
