//! The providers.

pub mod docker;
pub mod pod;
pub mod wasm;

/// The user that guests run as. It owns no file in any image.
const RUNNER_UID: i64 = 65533;
const RUNNER_PATH: &str = "/loadline-runner";

/// A guest's memory, and the limit that its container gets.
#[derive(Clone, Copy, Debug, serde::Deserialize)]
#[serde(transparent)]
pub struct MemoryMib(pub u32);

impl MemoryMib {
    fn guest_bytes(self) -> i64 {
        i64::from(self.0) << 20
    }

    /// Higher, to leave room for the runner and for fragments, so that the guest's own limit is met first.
    fn container_bytes(self) -> i64 {
        self.guest_bytes() / 4 * 5 + (64 << 20)
    }
}
