//! Reading files: scripts, and resources as YAML or JSON, in several documents or a List.

use std::{
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, bail, ensure};
use k8s_openapi::api::core::v1::{Namespace, Secret};
use loadline_api::{GrantProfile, SandboxRun};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

const API_VERSION: &str = "loadline.dev/v1alpha1";
/// Far above the largest public API descriptions.
const MAX_FILE_BYTES: u64 = 256 << 20;

#[derive(Default)]
pub struct Manifests {
    pub runs: Vec<SandboxRun>,
    pub profiles: Vec<GrantProfile>,
    pub secrets: Vec<Secret>,
    pub namespaces: Vec<Namespace>,
}

/// `-` is standard input.
pub fn read_bytes(path: &Path) -> anyhow::Result<Vec<u8>> {
    let read = || {
        let source: Box<dyn Read> = if path == "-" { Box::new(io::stdin()) } else { Box::new(fs::File::open(path)?) };
        let mut bytes = vec![];
        source.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "it is over {} MiB", MAX_FILE_BYTES >> 20);
        Ok(bytes)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let bytes = read_bytes(path)?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed, "{} is not UTF-8 text: save it as UTF-8", path.display());
    Ok(text.into_owned())
}

/// The documents that are not empty.
pub fn documents(text: &str) -> anyhow::Result<Vec<Value>> {
    // JSON values in a row, as `-o json` prints them, are not YAML.
    if let Ok(values) = serde_json::Deserializer::from_str(text).into_iter().collect() {
        return Ok(values);
    }
    let mut documents = vec![];
    for document in serde_yaml::Deserializer::from_str(text) {
        let mut document = serde_yaml::Value::deserialize(document)?;
        document.apply_merge()?;
        documents.extend(Some(serde_json::to_value(document)?).filter(|document| !document.is_null()));
    }
    Ok(documents)
}

impl Manifests {
    pub fn read(paths: &[PathBuf]) -> anyhow::Result<Self> {
        let mut manifests = Self::default();
        for path in paths {
            manifests.add_text(&read_text(path)?).with_context(|| path.display().to_string())?;
        }
        Ok(manifests)
    }

    pub fn add_text(&mut self, text: &str) -> anyhow::Result<()> {
        for (index, document) in documents(text)?.into_iter().enumerate() {
            self.add(document).with_context(|| format!("document {}", index + 1))?;
        }
        Ok(())
    }

    /// Resources of other groups, such as the RBAC in the same file, are passed over.
    fn add(&mut self, mut document: Value) -> anyhow::Result<()> {
        let field = |name| {
            document[name]
                .as_str()
                .map(str::to_owned)
                .with_context(|| format!("it has no {name}, so it is not a resource"))
        };
        let (api_version, kind) = (field("apiVersion")?, field("kind")?);
        match (api_version.as_str(), kind.as_str()) {
            (API_VERSION, "SandboxRun") => self.runs.push(typed(document)?),
            (API_VERSION, "GrantProfile") => self.profiles.push(typed(document)?),
            ("v1", "Namespace") => self.namespaces.push(typed(document)?),
            // The parser's own message could quote the secret.
            ("v1", "Secret") => self.secrets.push(
                typed(document)
                    .map_err(|_| anyhow!("a Secret's data must be base64, and its stringData quoted text"))?,
            ),
            (_, kind) if kind.ends_with("List") && document["items"].is_array() => {
                for (index, item) in typed::<Vec<Value>>(document["items"].take())?.into_iter().enumerate() {
                    self.add(item).with_context(|| format!("item {}", index + 1))?;
                }
            }
            (version, kind) if version.starts_with("loadline.") || matches!(kind, "SandboxRun" | "GrantProfile") => {
                bail!("{version} {kind} is unknown: use {API_VERSION} with SandboxRun or GrantProfile")
            }
            _ => {}
        }
        Ok(())
    }
}

fn typed<T: DeserializeOwned>(document: Value) -> anyhow::Result<T> {
    serde_path_to_error::deserialize(document).map_err(|error| anyhow!("{error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const RUN: &str = "apiVersion: loadline.dev/v1alpha1\nkind: SandboxRun\nmetadata: {name: a}\nspec:\n  code: |\n    one\n    two\n";

    fn codes(bytes: &[u8]) -> anyhow::Result<Vec<String>> {
        let file = tempfile::NamedTempFile::new()?;
        fs::write(&file, bytes)?;
        Ok(Manifests::read(&[file.path().into()])?.runs.into_iter().filter_map(|run| run.spec.code).collect())
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let json = documents(RUN).unwrap()[0].to_string();
        for saved in [
            RUN.replace('\n', "\r\n").into_bytes(),
            format!("\u{feff}{RUN}").into_bytes(),
            format!("\u{feff}{RUN}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
            format!("---\n# nothing\n---\n{RUN}---\napiVersion: v1\nkind: ConfigMap\n---\n").into_bytes(),
            format!(r#"{{"apiVersion": "v1", "kind": "List", "items": [{json}]}}"#).into_bytes(),
            json.into_bytes(),
        ] {
            assert_eq!(codes(&saved).unwrap(), ["one\ntwo\n"]);
        }
    }

    #[test]
    fn a_mistake_is_named_with_its_place() {
        for (text, cause) in [
            (RUN.replace("code:", "minimumIsolaton: kernel\n  code:"), "unknown field `minimumIsolaton`"),
            (RUN.replace("code:", "timeoutSeconds: soon\n  code:"), "document 1: spec.timeoutSeconds"),
            (RUN.replace("v1alpha1", "v1"), "use loadline.dev/v1alpha1"),
            ("console.log(1)".into(), "not a resource"),
        ] {
            let error = format!("{:#}", codes(text.as_bytes()).unwrap_err());
            assert!(error.contains(cause), "{error}");
        }
    }
}
