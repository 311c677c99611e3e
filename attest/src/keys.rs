//! Ed25519 keys as PEM, in the forms that OpenSSL reads and writes.

use std::{
    fs::{self, OpenOptions},
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use anyhow::{Context, anyhow, ensure};
use ed25519_dalek::pkcs8::{
    DecodePrivateKey, DecodePublicKey, EncodePrivateKey, EncodePublicKey, KeypairBytes, spki::der::pem::LineEnding,
};
pub use ed25519_dalek::{SigningKey, VerifyingKey};

pub fn generate(private: &Path, public: &Path) -> anyhow::Result<()> {
    for path in [private, public] {
        ensure!(!path.exists(), "{} exists, and a key is never overwritten", path.display());
    }
    let mut secret_key = [0; 32];
    getrandom::fill(&mut secret_key).map_err(|error| anyhow!("no randomness: {error}"))?;
    // Without its public half, since OpenSSL 3.0 reads no other form.
    let private_pem = KeypairBytes { secret_key, public_key: None }
        .to_pkcs8_pem(LineEnding::LF)
        .map_err(|error| anyhow!("{error}"))?;
    let public_pem = SigningKey::from_bytes(&secret_key)
        .verifying_key()
        .to_public_key_pem(LineEnding::LF)
        .map_err(|error| anyhow!("{error}"))?;
    for (path, mode, pem) in [(private, 0o600, private_pem.as_str()), (public, 0o644, &public_pem)] {
        let file = OpenOptions::new().write(true).create_new(true).mode(mode).open(path);
        file.and_then(|mut file| file.write_all(pem.as_bytes()))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

pub fn read_private(path: &Path) -> anyhow::Result<SigningKey> {
    SigningKey::from_pkcs8_pem(&read(path)?)
        .ok()
        .with_context(|| format!("{} is not an unencrypted Ed25519 private key as PEM", path.display()))
}

pub fn read_public(path: &Path) -> anyhow::Result<VerifyingKey> {
    VerifyingKey::from_public_key_pem(&read(path)?)
        .ok()
        .with_context(|| format!("{} is not an Ed25519 public key as PEM", path.display()))
}

fn read(path: &Path) -> anyhow::Result<String> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').trim().to_owned())
}
