//! The run's directory. No path or symlink leads out of it.

use std::{
    io::{self, ErrorKind, Read, Write},
    path::Path,
};

use anyhow::Context;
use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};
use loadline_wire::{ARTIFACT_LIMIT, ArtifactFault, Bytes, Outward};

use super::Outbox;

pub const WORK: &str = "/work";

pub struct Directory(Dir);

/// Without waiting, which opening a named pipe would.
fn options() -> OpenOptions {
    OpenOptions::new().custom_flags(libc::O_NONBLOCK).clone()
}

impl Directory {
    pub fn open() -> anyhow::Result<Self> {
        Ok(Self(Dir::open_ambient_dir(WORK, cap_std::ambient_authority()).context(WORK)?))
    }

    /// Files are executable, so that a step can run an uploaded script by its name.
    pub fn write(&self, path: &str, content: &[u8]) -> io::Result<()> {
        self.0.create_dir_all(Path::new(path).parent().unwrap_or(Path::new("")))?;
        self.0.open_with(path, options().write(true).create(true).truncate(true).mode(0o755))?.write_all(content)
    }

    pub fn send_artifacts(&self, paths: &[String], outbox: &Outbox) {
        let mut room = ARTIFACT_LIMIT;
        for path in paths {
            let (body, fault) = self
                .read(path, room)
                .map_or_else(|fault| (Bytes::new(), Some(fault)), |content| (content.into(), None));
            room -= body.len();
            outbox.send(Outward::Artifact { path: path.clone(), fault }, body);
        }
    }

    fn read(&self, path: &str, limit: usize) -> Result<Vec<u8>, ArtifactFault> {
        let file = self.0.open_with(path, options().read(true)).map_err(|error| {
            match (error.kind(), error.raw_os_error()) {
                (ErrorKind::NotFound, _) => ArtifactFault::NotFound,
                // This one is the library's own, not the kernel's.
                (ErrorKind::PermissionDenied, None) => ArtifactFault::OutsideDirectory,
                _ => ArtifactFault::NotAFile,
            }
        })?;
        let mut content = vec![];
        if !file.metadata().is_ok_and(|metadata| metadata.is_file())
            || file.take(limit as u64 + 1).read_to_end(&mut content).is_err()
        {
            return Err(ArtifactFault::NotAFile);
        }
        if content.len() > limit { Err(ArtifactFault::TooLarge) } else { Ok(content) }
    }
}
