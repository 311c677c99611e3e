//! What runs inside the wall.
//!
//! `loadline-runner sidecar` finds its stream at a pod's sidecar, and `loadline-runner stdio` on its standard streams.
//! Either confines itself, reports what it sees, and starts the guest as a child that inherits the confinement.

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
