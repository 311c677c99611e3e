//! Other programs.

use std::{
    cell::RefCell,
    io::{BufRead, BufReader, Write},
    process::{Child, Command, Stdio},
    time::Duration,
};

use anyhow::{Context, ensure};
use serde_json::Value;

use crate::table::Sample;

pub const LOADLINE: &str = "dist/image/loadline";

fn piped(command: &str) -> Command {
    let mut words = command.split(' ');
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words).stdin(Stdio::piped()).stdout(Stdio::piped());
    command
}

/// Runs a command, whose words are split at spaces, and returns what it printed.
pub fn output(command: &str, input: &str) -> anyhow::Result<String> {
    let mut child = piped(command).stderr(Stdio::piped()).spawn().context(command.to_owned())?;
    // A command that reads no input may have gone already.
    let _ = child.stdin.take().context("stdin")?.write_all(input.as_bytes());
    let done = child.wait_with_output()?;
    ensure!(done.status.success(), "{command}: {}", String::from_utf8_lossy(&done.stderr));
    Ok(String::from_utf8(done.stdout)?)
}

pub async fn answer(command: &str, input: &str) -> anyhow::Result<()> {
    let printed = output(command, input)?;
    ensure!(printed.ends_with("42\n"), "{command} printed {printed:?}");
    Ok(())
}

/// One of the clients in `clients.py`, which times each run itself.
pub struct PythonClient(RefCell<Child>);

impl PythonClient {
    pub fn start(client: &str, namespace: &str) -> anyhow::Result<Self> {
        let mut command = piped(&format!("dist/bench/bin/python tests/bench/clients.py {client} {namespace}"));
        Ok(Self(command.env("PYTHONPATH", "clients/python/src").spawn()?.into()))
    }

    pub fn sample(&self, spec: &Value) -> Sample {
        let (mut child, mut seconds) = (self.0.borrow_mut(), String::new());
        child.stdin.as_mut().context("stdin")?.write_all(format!("{spec}\n").as_bytes())?;
        BufReader::new(child.stdout.as_mut().context("stdout")?).read_line(&mut seconds)?;
        Ok(Duration::from_secs_f64(seconds.trim().parse().context("clients.py failed")?))
    }
}

impl Drop for PythonClient {
    /// Waiting closes its input, which ends it.
    fn drop(&mut self) {
        let _ = self.0.get_mut().wait();
    }
}
