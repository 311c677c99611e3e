//! From the committed module to machine code, by way of a cache on disk.

use std::{
    fs::{self, DirBuilder},
    hash::{DefaultHasher, Hash, Hasher},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt},
    path::Path,
};

use wasmtime::{Config, Engine, Module, Result};

use super::instance::{THREAD_STACK, WASM_STACK};

/// Built from `runner/javascript` by `scripts/build-wasm`.
const GUEST: &[u8] = include_bytes!("guest.wasm");
pub const DIGEST: &str = include_str!("guest.wasm.sha256").trim_ascii_end();

pub fn module(cache: Option<&Path>) -> Result<Module> {
    let mut config = Config::new();
    config.epoch_interruption(true).max_wasm_stack(WASM_STACK).async_stack_size(THREAD_STACK);
    // Nothing reads a guest's backtrace, and each run ends in a trap.
    config.wasm_backtrace_max_frames(None).native_unwind_info(false).generate_address_map(false);
    // Naming the target leaves out this CPU's extensions, so that the cache in the operator's image fits any node.
    config.target(&target_lexicon::HOST.to_string())?;
    let engine = Engine::new(&config)?;

    let mut compatibility = DefaultHasher::new();
    engine.precompile_compatibility_hash().hash(&mut compatibility);
    let name = format!("{DIGEST}-{:x}.cwasm", compatibility.finish());
    let path = cache.filter(|folder| make_private(folder).unwrap_or(false)).map(|folder| folder.join(name));
    if let Some(path) = &path {
        #[allow(unsafe_code)]
        // SAFETY: only this user can write to the folder, and `save` never changes a file in place.
        if let Ok(module) = unsafe { Module::deserialize_file(&engine, path) } {
            return Ok(module);
        }
    }
    let module = Module::new(&engine, GUEST)?;
    // Without the cache the next start is slower, and nothing else.
    let _ = path.map(|path| save(&path, &module));
    Ok(module)
}

/// Loading from the cache runs native code, so a folder that anyone else can write to is not used.
fn make_private(folder: &Path) -> io::Result<bool> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let metadata = fs::metadata(folder)?;
    Ok(metadata.uid() == rustix::process::geteuid().as_raw() && metadata.mode() & 0o022 == 0)
}

fn save(path: &Path, module: &Module) -> Result<()> {
    let draft = path.with_extension(uuid::Uuid::new_v4().to_string());
    let mut file = fs::OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;
    file.write_all(&module.serialize()?)?;
    file.sync_all()?;
    Ok(fs::rename(draft, path)?)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_digest_is_the_modules() {
        assert_eq!(super::DIGEST, loadline_api::sha256(super::GUEST));
    }
}
