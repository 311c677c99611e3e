//! The `process` tier: the JavaScript guest as WebAssembly, with a fresh instance and a thread for each run.
//!
//! The only wall is wasmtime's, inside the process that holds the credentials. It is not for hostile code.

mod compile;
mod instance;
mod threads;

use std::{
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
use wasmtime::{Engine, InstancePre};

use super::MemoryMib;
use crate::{
    Offer, OpenError, Order, Proof, Provider, Sandbox,
    provider::{Keeper, Link},
};

pub struct WasmProvider {
    guest: InstancePre<Host>,
    memory: MemoryMib,
}

impl WasmProvider {
    /// Compiles the guest, which takes about a second, unless `cache` holds it from an earlier start.
    pub fn new(memory: MemoryMib, cache: Option<&Path>) -> Result<Self, Refusal> {
        let guest = compile::module(cache).and_then(|module| instance::link(&module));
        let guest =
            guest.map_err(|error| EnvironmentUnavailable.because(format!("wasmtime cannot run here: {error:#}")))?;
        Ok(Self { guest, memory })
    }
}

#[async_trait]
impl Provider for WasmProvider {
    fn offer(&self) -> Offer {
        Offer::javascript(Tier::Process)
    }

    async fn open(&self, _: &Order) -> Result<Sandbox, OpenError> {
        let held = Held { engine: self.guest.module().engine().clone(), stop: Arc::default() };
        let start = || {
            let (ours, theirs) = UnixStream::pair()?;
            ours.set_nonblocking(true)?;
            instance::spawn(self.guest.clone(), theirs, self.memory, held.stop.clone())?;
            tokio::net::UnixStream::from_std(ours)
        };
        let (reader, writer) =
            start().map_err(|error| OpenError::Passing(format!("cannot start a guest: {error}")))?.into_split();
        let evidence = [("engine".to_owned(), "wasmtime".to_owned())].into();
        let uid = uuid::Uuid::new_v4().to_string();
        let proof = Proof {
            provider: "wasm",
            tier: Tier::Process,
            evidence,
            image_digest: format!("sha256:{}", compile::DIGEST),
            uid,
        };
        Ok(Sandbox::new(proof, Link::new(reader, writer), held))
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
