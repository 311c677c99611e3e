//! The WebAssembly module's imports and exports.

#![allow(unsafe_code)]

use std::{cell::OnceCell, time::Duration};

use crate::{Guest, Outside};

#[link(wasm_import_module = "loadline")]
unsafe extern "C" {
    fn send(bytes: *const u8, len: usize);
    /// A negative patience waits for ever.
    fn receive(buffer: *mut u8, len: usize, patience_micros: i64) -> usize;
    safe fn now_micros() -> u64;
    safe fn halt() -> !;
}

struct Host;

impl Outside for Host {
    fn send(&self, bytes: &[u8]) {
        // SAFETY: the host reads only this slice.
        unsafe { send(bytes.as_ptr(), bytes.len()) }
    }

    fn receive(&self, buffer: &mut [u8], patience: Option<Duration>) -> usize {
        let patience = patience.and_then(|patience| patience.as_micros().try_into().ok()).unwrap_or(-1);
        // SAFETY: the host writes only this slice.
        unsafe { receive(buffer.as_mut_ptr(), buffer.len(), patience) }
    }

    fn now(&self) -> Duration {
        Duration::from_micros(now_micros())
    }

    fn halt(&self) -> ! {
        halt()
    }
}

thread_local!(static GUEST: OnceCell<Guest> = const { OnceCell::new() });

/// Runs once, at build time. The module that is shipped is a snapshot taken afterwards.
#[unsafe(no_mangle)]
extern "C" fn start_engine() {
    GUEST.with(|guest| {
        guest.get_or_init(|| Guest::new(Box::new(Host)).expect("the prelude is valid"));
    });
}

#[unsafe(no_mangle)]
extern "C" fn serve() {
    GUEST.with(|guest| guest.get().expect("the engine has started").serve());
}
