//! What runs inside the wall.
//!
//! `loadline-runner sidecar` finds its stream at a pod's sidecar, and `loadline-runner stdio` on its standard streams.
//! Either confines itself, reports what it sees, and starts guests as children that inherit the confinement.
//! QuickJS is given the stream itself. Any other interpreter, and any step, works through the workshop.

#[cfg(target_os = "linux")]
mod linux;

#[cfg(target_os = "linux")]
use linux::main as run;

#[cfg(not(target_os = "linux"))]
fn run() -> anyhow::Result<()> {
    anyhow::bail!("the runner works on Linux only")
}

fn main() -> anyhow::Result<()> {
    run()
}
