//! Files on this machine that go into a run, and artifacts that come out.

use std::{fs, path::Path};

use anyhow::{Context, ensure};
use loadline_api::{File, MAX_FILES, MAX_SPEC_LEN, SandboxRun, is_project_path};

use crate::terminal;

/// Adds `[NAME=]PATH`. A path outside the current folder goes under its last part alone.
pub fn add(files: &mut Vec<File>, argument: &str) -> anyhow::Result<()> {
    let (name, path) = argument.split_once('=').filter(|_| !Path::new(argument).exists()).unwrap_or(("", argument));
    let own = path.trim_start_matches("./").trim_end_matches('/');
    let name = match name {
        "" if is_project_path(own) => own,
        "" => Path::new(path).file_name().and_then(|name| name.to_str()).unwrap_or_default(),
        name => name,
    };
    add_path(files, name, Path::new(path)).with_context(|| format!("--file {argument}"))
}

/// In a folder, hidden files and symlinks are left out: they are where keys and other folders hide.
fn add_path(files: &mut Vec<File>, name: &str, path: &Path) -> anyhow::Result<()> {
    if !path.is_dir() {
        ensure!(files.len() < MAX_FILES, "a run takes {MAX_FILES} files: pack them, and unpack them in a step");
        ensure!(
            fs::metadata(path)?.len() <= 4 * MAX_SPEC_LEN as u64,
            "{} is over the 1 MB that a run takes",
            path.display()
        );
        files.push(File::new(name.to_owned(), &fs::read(path)?));
        return Ok(());
    }
    let mut entries = fs::read_dir(path)?.collect::<Result<Vec<_>, _>>()?;
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries {
        let (part, kind) =
            (entry.file_name().into_string().ok().context("a file's name is not UTF-8")?, entry.file_type()?);
        if part.starts_with('.') || !(kind.is_file() || kind.is_dir()) {
            terminal::note(format!("left out {}", entry.path().display()));
        } else {
            add_path(files, format!("{name}/{part}").trim_start_matches('/'), &entry.path())?;
        }
    }
    Ok(())
}

pub fn save_artifacts(run: &SandboxRun, folder: &Path) -> anyhow::Result<()> {
    let artifacts = run.status.iter().filter_map(|status| status.result.as_ref()?.artifacts.as_ref()).flatten();
    for artifact in artifacts {
        let was_asked_for = run.spec.artifacts.iter().flatten().any(|path| *path == artifact.path);
        ensure!(was_asked_for && is_project_path(&artifact.path), "{:?} was not asked for", artifact.path);
        let path = folder.join(&artifact.path);
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        fs::write(&path, artifact.bytes()?).with_context(|| format!("cannot write {}", path.display()))?;
        terminal::note(format!("saved {}", path.display()));
    }
    Ok(())
}
