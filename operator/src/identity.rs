//! The operator's end of every link. Replicas share it, so that the next leader can take over a session's pod.

use anyhow::Context;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{Api, Client, api::PostParams};
use loadline_wire::link::Identity;

/// The chart makes it empty, so that the key is never in a Helm release or in Git.
const SECRET: &str = "loadline-operator-link";
/// No GrantProfile can use a Secret of this type.
pub const SECRET_TYPE: &str = "loadline.dev/link-identity";

pub async fn load(client: &Client) -> anyhow::Result<Identity> {
    let api = Api::<Secret>::default_namespaced(client.clone());
    loop {
        let mut secret = api.get(SECRET).await.with_context(|| format!("cannot read the Secret {SECRET}"))?;
        let data = secret.data.get_or_insert_default();
        if let Some((certificate, key)) = data.remove("certificate").zip(data.remove("key")) {
            return Ok(Identity::from_der(certificate.0, key.0));
        }
        let (certificate, key) = Identity::generate()?.to_der();
        data.extend([("certificate".into(), ByteString(certificate)), ("key".into(), ByteString(key))]);
        match api.replace(SECRET, &PostParams::default(), &secret).await {
            // Another replica got there first.
            Err(kube::Error::Api(answer)) if answer.is_conflict() => {}
            replaced => drop(replaced.with_context(|| format!("cannot write the Secret {SECRET}"))?),
        }
    }
}
