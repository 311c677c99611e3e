//! `make crds` rewrites the files that this test compares.

#![cfg(test)]

use std::{env, fs, path::Path};

use serde_json::Value;

const NOTICE: &str = "# Generated from the types in api/ by `make crds`.\n";

/// The API server drops empty lists from a CRD, which a GitOps tool would show as a difference for ever.
fn without_empty_lists(mut value: Value) -> Value {
    match &mut value {
        Value::Object(fields) => {
            fields.retain(|_, field| field.as_array().is_none_or(|list| !list.is_empty()));
            fields.values_mut().for_each(|field| *field = without_empty_lists(field.take()));
        }
        Value::Array(items) => items.iter_mut().for_each(|item| *item = without_empty_lists(item.take())),
        _ => {}
    }
    value
}

#[test]
fn the_committed_crds_are_current() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    for crd in loadline_api::crds::all() {
        let name = format!("{}.yaml", crd["spec"]["names"]["plural"].as_str().unwrap());
        let text = NOTICE.to_owned() + &serde_yaml::to_string(&without_empty_lists(crd)).unwrap();
        for folder in ["crds", "charts/loadline/files/crds"] {
            let path = root.join(folder).join(&name);
            if env::var_os("REWRITE_CRDS").is_some() {
                fs::write(&path, &text).unwrap();
            }
            assert!(fs::read_to_string(&path).unwrap() == text, "{folder}/{name} is stale: run `make crds`");
        }
    }
}
