use base64::{Engine, prelude::BASE64_STANDARD};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{Artifact, OmittedArtifact, size};

/// Bytes kept of each output stream.
pub const OUTPUT_LIMIT: usize = 64 << 10;

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunResult {
    #[serde(flatten)]
    pub output: Output,
    /// Each step that began. Together they keep as much output as one run does.
    pub steps: Option<Vec<Output>>,
    pub artifacts: Option<Vec<Artifact>>,
    /// The artifacts that were asked for and are not here.
    pub artifacts_omitted: Option<Vec<OmittedArtifact>>,
    /// True when this run cost its session the interpreter's variables.
    pub state_lost: Option<bool>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Output {
    /// The code's own, or 124 after a timeout, 130 when cancelled and 137 when out of memory. Absent when Lost.
    pub exit_code: Option<u8>,
    /// The first 64 KiB of standard output.
    pub stdout: Option<String>,
    /// In place of stdout, when that is not UTF-8 or is mostly control characters.
    pub stdout_base64: Option<String>,
    /// Whether there was more standard output.
    pub stdout_truncated: bool,
    /// The first 64 KiB of standard error.
    pub stderr: Option<String>,
    /// In place of stderr, when that is not UTF-8 or is mostly control characters.
    pub stderr_base64: Option<String>,
    /// Whether there was more standard error.
    pub stderr_truncated: bool,
}

impl Output {
    /// Keeps up to `limit` bytes of each stream.
    pub fn new(exit_code: Option<u8>, stdout: &[u8], stderr: &[u8], limit: usize) -> Self {
        let (stdout, stdout_base64, stdout_truncated) = encode(stdout, limit);
        let (stderr, stderr_base64, stderr_truncated) = encode(stderr, limit);
        Self { exit_code, stdout, stdout_base64, stdout_truncated, stderr, stderr_base64, stderr_truncated }
    }

    pub fn stdout_bytes(&self) -> Result<Vec<u8>, base64::DecodeError> {
        decode(self.stdout.as_deref(), self.stdout_base64.as_deref())
    }

    pub fn stderr_bytes(&self) -> Result<Vec<u8>, base64::DecodeError> {
        decode(self.stderr.as_deref(), self.stderr_base64.as_deref())
    }
}

/// Returns text or base64, and whether anything was cut.
fn encode(output: &[u8], limit: usize) -> (Option<String>, Option<String>, bool) {
    let truncated = output.len() > limit;
    let kept = &output[..output.len().min(limit)];
    let text = match str::from_utf8(kept) {
        // The cut fell inside a character, which must not turn text into base64.
        Err(error) if truncated && error.error_len().is_none() => str::from_utf8(&kept[..error.valid_up_to()]).ok(),
        text => text.ok(),
    };
    match text.filter(|text| size::of_text(text) <= 2 * limit.max(1)) {
        Some(text) => (Some(text.to_owned()), None, truncated),
        None => (None, Some(BASE64_STANDARD.encode(kept)), truncated),
    }
}

pub(crate) fn decode(text: Option<&str>, base64: Option<&str>) -> Result<Vec<u8>, base64::DecodeError> {
    base64.map_or_else(|| Ok(text.unwrap_or_default().into()), |base64| BASE64_STANDARD.decode(base64))
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Calls {
    /// Attempts, the denied among them.
    pub total: u64,
    /// Attempts that the broker did not send.
    pub denied: u64,
    /// The calls that were sent, by route and status.
    pub routes: Vec<RouteCalls>,
    /// True when there were more than 128 pairs of route and status. The least used are left out.
    pub routes_truncated: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RouteCalls {
    /// The route as the profile has it, such as GET /items/*.
    pub route: String,
    /// The API's HTTP status, or 0 if it gave none.
    pub status: u16,
    pub count: u64,
    /// Body bytes sent, summed.
    pub request_bytes: u64,
    /// Body bytes that reached the code, summed.
    pub response_bytes: u64,
    /// Time spent waiting for the API, summed.
    pub latency_micros: u64,
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    fn result(stdout: &[u8]) -> Output {
        Output::new(Some(0), stdout, b"", OUTPUT_LIMIT)
    }

    #[test]
    fn a_cut_inside_a_character_leaves_text() {
        let before = "a".repeat(OUTPUT_LIMIT - 1);
        let result = result(format!("{before}界").as_bytes());
        assert_eq!((result.stdout, result.stdout_truncated), (Some(before), true));
    }

    #[test]
    fn output_of_exactly_the_limit_is_whole() {
        assert!(!result(&[b'a'; OUTPUT_LIMIT]).stdout_truncated);
    }

    #[test]
    fn text_that_would_swell_when_stored_goes_as_base64() {
        assert_eq!(result(&[1; OUTPUT_LIMIT]).stdout, None);
        assert_eq!(result(b"\x01<").stdout.as_deref(), Some("\x01<"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_bytes_come_back_the_same(bytes in vec(any::<u8>(), 0..20)) {
            prop_assert_eq!(result(&bytes).stdout_bytes().unwrap(), bytes);
        }
    }
}
