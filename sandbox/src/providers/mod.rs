//! The providers.

pub mod docker;
pub mod pod;
pub mod vm;
pub mod wasm;

use loadline_api::Tier;
use loadline_wire::{INTERPRETER_VARIABLE, MEMORY_LIMIT_VARIABLE, PRELOAD_VARIABLE, QUICKJS};

use crate::Offer;

const RUNNER_PATH: &str = "/loadline-runner";
/// How long the node gets to say why a container died.
const POST_MORTEM_PATIENCE: std::time::Duration = std::time::Duration::from_secs(5);

/// A user that owns no file in any image. Linux counts a user's processes across the node, so a fork bomb would
/// starve any sandbox that shared one.
fn fresh_uid() -> i64 {
    const FIRST: u32 = 1 << 30;
    (FIRST + uuid::Uuid::new_v4().as_fields().0 % (FIRST - 1)).into()
}

/// What runs code in a container.
#[derive(Clone, Debug)]
pub struct Runtime {
    pub name: String,
    pub image: String,
    /// `quickjs`, `python`, `node`, or a command that takes a script.
    pub interpreter: String,
    pub preload: Vec<String>,
    pub memory: MemoryMib,
}

impl Runtime {
    pub fn offer(&self, tier: Tier) -> Offer {
        Offer { runtime: self.name.clone(), is_quickjs: self.interpreter == QUICKJS, ..Offer::javascript(tier) }
    }

    fn environment(&self) -> [(&'static str, String); 3] {
        [
            (INTERPRETER_VARIABLE, self.interpreter.clone()),
            (PRELOAD_VARIABLE, self.preload.join(",")),
            (MEMORY_LIMIT_VARIABLE, self.memory.guest_bytes().to_string()),
        ]
    }

    /// The writable folders and their sizes. They are in memory, so that a full one is a hard stop and spares the node.
    fn folders(&self) -> Vec<(&'static str, i64)> {
        let bytes = self.memory.guest_bytes();
        if self.interpreter == QUICKJS { vec![] } else { vec![("work", bytes / 2), ("tmp", bytes / 4)] }
    }
}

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
