//! Reading files: scripts, and resources as YAML or JSON, in several documents or a List.

use std::{
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, bail, ensure};
use k8s_openapi::api::core::v1::{Namespace, Secret};
use loadline_api::{GrantProfile, SandboxRun, SandboxSession, crds, is_name};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

const API_VERSION: &str = "loadline.dev/v1alpha1";
/// Far above the largest public API descriptions.
const MAX_FILE_BYTES: u64 = 256 << 20;

#[derive(Default)]
pub struct Manifests {
    pub runs: Vec<SandboxRun>,
    pub sessions: Vec<SandboxSession>,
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
            (API_VERSION, "SandboxRun") => self.runs.push(strict(document)?),
            (API_VERSION, "SandboxSession") => self.sessions.push(strict(document)?),
            (API_VERSION, "GrantProfile") => self.profiles.push(strict(document)?),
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
            (version, kind)
                if version.starts_with("loadline.")
                    || matches!(kind, "SandboxRun" | "SandboxSession" | "GrantProfile") =>
            {
                bail!("{version} {kind} is unknown: use {API_VERSION} with SandboxRun, SandboxSession or GrantProfile")
            }
            _ => {}
        }
        Ok(())
    }
}

fn typed<T: DeserializeOwned>(document: Value) -> anyhow::Result<T> {
    serde_path_to_error::deserialize(document).map_err(|error| anyhow!("{error}"))
}

/// As strict as kubectl, because a floor or a selector in the wrong place must not be passed over.
fn strict<T: DeserializeOwned>(document: Value) -> anyhow::Result<T> {
    let resource = typed(document.clone())?;
    let mut unknown = vec![];
    serde_ignored::deserialize::<_, _, T>(&document, |path| unknown.push(path.to_string().replace(".?", "")))?;
    if let Some(path) =
        unknown.iter().find(|path| !matches!(path.as_str(), "apiVersion" | "kind") && !path.starts_with("status."))
    {
        bail!("unknown field {path}: check its spelling and its indentation");
    }
    if let Some(name) = document["metadata"]["name"].as_str().filter(|name| !is_name(name)) {
        bail!("metadata.name {name:?} may hold only lowercase letters, digits, - and .");
    }
    crds::check_bounds(&document).map_err(anyhow::Error::msg)?;
    Ok(resource)
}

/// YAML that kubectl reads the same. It follows YAML 1.1, in which a bare `n` or `on` is a boolean and `1_0` a number.
pub fn to_yaml(resource: &impl Serialize) -> anyhow::Result<String> {
    fn mark(value: &mut serde_yaml::Value, marker: &str) {
        match value {
            serde_yaml::Value::String(text) => {
                let is_boolean = ["y", "n", "yes", "no", "on", "off"].contains(&text.to_lowercase().as_str());
                let is_number = text.starts_with(|first: char| first.is_ascii_digit())
                    && text.bytes().all(|byte| byte.is_ascii_digit() || b"_:.".contains(&byte));
                text.extend((is_boolean || is_number).then(|| format!("\0{marker}")));
            }
            serde_yaml::Value::Sequence(items) => items.iter_mut().for_each(|item| mark(item, marker)),
            serde_yaml::Value::Mapping(fields) => fields.values_mut().for_each(|field| mark(field, marker)),
            _ => {}
        }
    }
    // The library has no option to quote a string, but it does quote one that holds a NUL.
    let (mut value, marker) = (serde_yaml::to_value(resource)?, uuid::Uuid::new_v4().to_string());
    mark(&mut value, &marker);
    Ok(serde_yaml::to_string(&value)?.replace(&format!("\\0{marker}"), ""))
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
    fn words_that_kubectl_would_take_for_booleans_are_quoted() {
        assert_eq!(to_yaml(&["x", "y", "On", "1_0"]).unwrap(), "- x\n- \"y\"\n- \"On\"\n- \"1_0\"\n");
    }

    #[test]
    fn a_mistake_is_named_with_its_place() {
        for (text, cause) in [
            (RUN.replace("code:", "minimumIsolaton: kernel\n  code:"), "unknown field `minimumIsolaton`"),
            (RUN.replace("code:", "timeoutSeconds: soon\n  code:"), "document 1: spec.timeoutSeconds"),
            (RUN.replace("v1alpha1", "v1"), "use loadline.dev/v1alpha1"),
            (format!("{RUN}minimumIsolation: kernel"), "unknown field minimumIsolation"),
            (RUN.replace("code:", "timeoutSeconds: 0\n  code:"), "spec.timeoutSeconds: the least is 1"),
            (RUN.replace("name: a", "name: My Run"), "lowercase"),
            ("console.log(1)".into(), "not a resource"),
        ] {
            let error = format!("{:#}", codes(text.as_bytes()).unwrap_err());
            assert!(error.contains(cause), "{error}");
        }
    }
}
