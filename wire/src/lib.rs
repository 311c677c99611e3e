//! What passes between Loadline and a sandbox.
//!
//! ```text
//! sandbox                          outside
//!    Hello, Ready ───────────────>            before any code exists
//!                 <─────────────── Keep       in a session, which repeats the rest for each run
//!                 <─────────────── File, Start
//!    Output, Call, Denied ───────>
//!                 <─────────────── Reply, Stop
//!    StepEnded, Artifact ────────>
//!    StateLost, Exit ────────────>
//! ```
//!
//! Everything after `Start` that comes out of a sandbox is the guest's word.

#[cfg(feature = "codec")]
pub mod codec;
mod denial;
mod frame;
#[cfg(feature = "link")]
pub mod link;
mod message;

pub use bytes::{Bytes, BytesMut};
pub use denial::Denial;
pub use frame::{Frame, FrameError, Head};
pub use message::{ArtifactFault, Call, Ending, Headers, Inward, Outward, Probe, Reply, Rule, Start, Stream};

/// The version that `Hello` announces. The two ends must be equal.
pub const PROTOCOL: u32 = 1;

/// Bytes kept of each output stream. A sandbox sends one more, to show that there was more.
pub const OUTPUT_LIMIT: usize = 64 << 10;

/// Bytes of artifacts that a sandbox sends for one run. No more could be stored.
pub const ARTIFACT_LIMIT: usize = 1152 << 10;

/// Calls that one run has under way at once. The guest queues the rest.
pub const CALL_WINDOW: usize = 32;

/// The abstract Unix socket where a pod's runner finds its sidecar. gVisor hides file sockets between containers.
pub const SIDECAR_SOCKET: &str = "loadline-sidecar";

/// The runner's environment variable for the bytes that a guest may allocate.
pub const MEMORY_LIMIT_VARIABLE: &str = "LOADLINE_MEMORY_BYTES";

/// The runner's environment variable for what runs code: [`QUICKJS`], `python`, `node`, or a command to give a script.
pub const INTERPRETER_VARIABLE: &str = "LOADLINE_INTERPRETER";

/// The interpreter that is built into the runner.
pub const QUICKJS: &str = "quickjs";

/// The runner's environment variable for the modules to import before code comes, separated by commas.
pub const PRELOAD_VARIABLE: &str = "LOADLINE_PRELOAD";
