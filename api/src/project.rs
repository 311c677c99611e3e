//! Files that go into a run, and artifacts that come out.

use base64::{Engine, prelude::BASE64_STANDARD};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{result::decode, sha256, size};

pub const MAX_STEPS: usize = 20;
pub const MAX_STEP_LEN: usize = 16 << 10;
pub const MAX_FILES: usize = 200;
pub const MAX_ARTIFACTS: usize = 100;
pub const MAX_PATH_LEN: usize = 255;
/// Characters of code, steps and files together. It leaves room in etcd for a status.
pub const MAX_SPEC_LEN: usize = 1_000_000;

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct File {
    /// Relative to the run's directory, such as data/sales.csv.
    #[schemars(length(max = MAX_PATH_LEN))]
    pub path: String,
    /// The content, if it is text.
    pub text: Option<String>,
    /// The content, in place of text.
    pub base64: Option<String>,
}

impl File {
    /// As text where that is no larger to store.
    pub fn new(path: String, bytes: &[u8]) -> Self {
        match str::from_utf8(bytes).ok().filter(|text| size::of_text(text) <= bytes.len() / 3 * 4 + 16) {
            Some(text) => Self { path, text: Some(text.to_owned()), base64: None },
            None => Self { path, text: None, base64: Some(BASE64_STANDARD.encode(bytes)) },
        }
    }

    /// Base64 may be wrapped, as the `base64` command writes it.
    pub fn bytes(&self) -> Result<Vec<u8>, base64::DecodeError> {
        decode(
            self.text.as_deref(),
            self.base64.as_ref().map(|base64| base64.split_ascii_whitespace().collect::<String>()).as_deref(),
        )
    }
}

/// Whether a path stays inside a directory, and has one spelling.
pub fn is_project_path(path: &str) -> bool {
    let is_plain = !path.contains(|character: char| character == '\\' || character.is_ascii_control());
    is_plain && path.chars().count() <= MAX_PATH_LEN && path.split('/').all(|part| !matches!(part, "" | "." | ".."))
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Artifact {
    pub path: String,
    /// The content.
    pub base64: String,
    /// Digest of the content's own bytes.
    pub sha256: String,
}

impl Artifact {
    pub fn new(path: String, bytes: &[u8]) -> Self {
        Self { path, base64: BASE64_STANDARD.encode(bytes), sha256: sha256(bytes) }
    }

    pub fn bytes(&self) -> Result<Vec<u8>, base64::DecodeError> {
        BASE64_STANDARD.decode(&self.base64)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OmittedArtifact {
    pub path: String,
    /// NotFound, NotAFile, OutsideDirectory, TooLarge (for the room left in this resource), or SandboxLost.
    pub reason: String,
}

#[cfg(test)]
mod tests {
    use std::path::{Component, Path};

    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_project_path_is_exactly_a_row_of_plain_names(path in "[a./]{0,7}") {
            let parts: Vec<_> = Path::new(&path).components().collect();
            let names: Vec<_> = parts.iter().filter(|part| matches!(part, Component::Normal(_))).filter_map(|part| part.as_os_str().to_str()).collect();
            prop_assert_eq!(is_project_path(&path), !path.is_empty() && names.join("/") == path);
        }

        #[test]
        fn a_file_keeps_its_bytes(bytes in prop_oneof![any::<Vec<u8>>(), ".*".prop_map(String::into_bytes)]) {
            prop_assert_eq!(File::new("a".into(), &bytes).bytes().unwrap(), bytes);
        }
    }
}
