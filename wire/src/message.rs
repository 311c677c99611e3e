//! The heads of frames, by direction.

use serde::{Deserialize, Serialize};

use crate::{Denial, Head};

pub type Headers = Vec<(String, String)>;

/// Into the sandbox.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Inward {
    /// Tells a sidecar that its pod is a session's, and so outlives an idle link.
    Keep,
    /// The body is a file for the next run.
    File { path: String },
    /// The body is the code.
    Start(Start),
    /// The run's time is up. Only a runner with a supervised interpreter is asked.
    Stop,
    /// The body is the API's answer, or the broker's reason for having none.
    Reply(Reply),
}

impl Head for Inward {
    const MAX_HEAD: usize = 4 << 20;
    const MAX_BODY: usize = 16 << 20;
}

/// Out of the sandbox.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Outward {
    /// The first frame. Every version must be able to read `protocol` from it.
    Hello {
        protocol: u32,
        probe: Probe,
    },
    /// The guest's engine has started and waits for code.
    Ready,
    /// The body is the next bytes of the stream.
    Output(Stream),
    /// The body is the request's.
    Call(Call),
    /// Stands in for a call that was refused inside the sandbox, so that its path and body stay there.
    Denied {
        id: u32,
        denial: Denial,
    },
    /// The output since the last of these was one step's.
    StepEnded(Ending),
    /// The body is the file. A later frame for a path replaces an earlier one.
    Artifact {
        path: String,
        fault: Option<ArtifactFault>,
    },
    /// The interpreter has ended, and its variables with it.
    StateLost,
    Exit(Ending),
}

impl Head for Outward {
    const MAX_HEAD: usize = 64 << 10;
    const MAX_BODY: usize = 8 << 20;
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Start {
    /// The grant's routes; `None` without a grant.
    pub rules: Option<Vec<Rule>>,
    /// Request headers that the guest may set, in lower case.
    pub pass_headers: Vec<String>,
    /// Seeds `Math.random`, which a snapshot of the engine would otherwise repeat.
    pub seed: u64,
    pub typescript: bool,
    /// Whether to keep variables, and print the last expression's value.
    pub session: bool,
    /// Shell commands, in place of code.
    pub steps: Vec<String>,
    pub artifacts: Vec<String>,
}

/// One route of a grant, as far as a single call can be judged by it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rule {
    pub route: String,
    pub query: Vec<String>,
    /// Body types allowed besides JSON.
    pub content_types: Vec<String>,
    pub max_request_bytes: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub id: u32,
    pub method: String,
    /// The path and query.
    pub target: String,
    pub headers: Headers,
}

impl Call {
    /// `OPTIONS /` asks the broker itself for the grant's routes.
    pub fn is_listing(&self) -> bool {
        self.method == "OPTIONS" && self.target == "/"
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ArtifactFault {
    NotFound,
    NotAFile,
    OutsideDirectory,
    TooLarge,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    pub id: u32,
    pub status: u16,
    pub headers: Headers,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Stream {
    Stdout,
    Stderr,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Ending {
    /// The exit code, or 128 plus the signal.
    Code(u8),
    OutOfMemory,
}

/// What the runner saw of its own confinement. A fact that a runner leaves out counts as false.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Probe {
    /// The kernel log opens with gVisor's boot line.
    pub gvisor: bool,
    /// The runner is not root, cannot gain privileges and cannot be inspected by its children.
    pub unprivileged: bool,
    /// IPv4, IPv6 and io_uring were each tried and refused.
    pub network_refused: bool,
}
