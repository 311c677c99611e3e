//! The `process` tier: the JavaScript guest as WebAssembly, with a fresh instance and a thread for each run.
//!
//! The only wall is wasmtime's, inside the process that holds the credentials. It is not for hostile code.

mod compile;
mod instance;
mod threads;

use std::{
    io, mem,
    os::unix::net::UnixStream,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use async_trait::async_trait;
use instance::Host;
use loadline_api::{Refusal, RefusalReason::EnvironmentUnavailable, Tier};
use parking_lot::Mutex;
use wasmtime::{Engine, InstancePre};

use super::MemoryMib;
use crate::{
    Offer, OpenError, Order, Proof, Provider, Sandbox,
    provider::{Keeper, Link},
};

pub struct WasmProvider {
    guest: InstancePre<Host>,
    memory: MemoryMib,
    /// A fresh instance, made while the last one ran. A process that opens only one sandbox makes none.
    spare: Mutex<Option<Sandbox>>,
    has_opened: AtomicBool,
}

impl WasmProvider {
    /// Compiles the guest, which takes about a second, unless `cache` holds it from an earlier start.
    pub fn new(memory: MemoryMib, cache: Option<&Path>) -> Result<Self, Refusal> {
        let guest = compile::module(cache).and_then(|module| instance::link(&module));
        let guest =
            guest.map_err(|error| EnvironmentUnavailable.because(format!("wasmtime cannot run here: {error:#}")))?;
        Ok(Self { guest, memory, spare: Mutex::default(), has_opened: AtomicBool::default() })
    }

    fn start(&self) -> io::Result<Sandbox> {
        let held = Held { engine: self.guest.module().engine().clone(), stop: Arc::default() };
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        instance::spawn(self.guest.clone(), theirs, self.memory, held.stop.clone())?;
        let (reader, writer) = tokio::net::UnixStream::from_std(ours)?.into_split();
        let proof = Proof {
            provider: "wasm",
            tier: Tier::Process,
            evidence: [("engine".to_owned(), "wasmtime".to_owned())].into(),
            image_digest: format!("sha256:{}", compile::DIGEST),
            uid: uuid::Uuid::new_v4().to_string(),
        };
        Ok(Sandbox::new(proof, Link::new(reader, writer), held))
    }
}

#[async_trait]
impl Provider for WasmProvider {
    fn offer(&self) -> Offer {
        Offer::javascript(Tier::Process)
    }

    async fn open(&self, _: &Order) -> Result<Sandbox, OpenError> {
        let next = self.has_opened.swap(true, Ordering::Relaxed).then(|| self.start().ok()).flatten();
        let spare = mem::replace(&mut *self.spare.lock(), next);
        spare
            .map_or_else(|| self.start(), Ok)
            .map_err(|error| OpenError::Passing(format!("cannot start a guest: {error}")))
    }
}

struct Held {
    engine: Engine,
    stop: Arc<AtomicBool>,
}

impl Keeper for Held {}

impl Drop for Held {
    /// A new epoch makes every busy guest look at its flag. One that is waiting sees its stream end instead.
    fn drop(&mut self) {
        self.stop.store(true, Ordering::SeqCst);
        self.engine.increment_epoch();
    }
}
