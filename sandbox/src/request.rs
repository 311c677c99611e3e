//! A run's code, steps and files, checked and ready to send.

use std::collections::BTreeSet;

use bytes::Bytes;
use loadline_api::{
    MAX_CODE_LEN, MAX_SPEC_LEN, Refusal, RefusalReason::InvalidRequest, SandboxRun, is_project_path, size,
};
use loadline_wire::{Frame, Inward, Start};

/// A status with no output: calls, findings, the record and its attestation.
const STATUS_RESERVE: usize = 192 << 10;

pub struct Request {
    code: Bytes,
    typescript: bool,
    steps: Vec<String>,
    files: Vec<(String, Bytes)>,
    artifacts: Vec<String>,
}

impl Request {
    /// The schema checks much of this too, but a local run has met no schema.
    pub fn check(run: &SandboxRun, typescript: bool) -> Result<Self, Refusal> {
        let spec = &run.spec;
        let (code, steps) = (spec.code.clone().unwrap_or_default(), spec.steps.clone().unwrap_or_default());
        let (files, artifacts) =
            (spec.files.as_deref().unwrap_or_default(), spec.artifacts.clone().unwrap_or_default());
        let texts =
            files.iter().filter_map(|file| file.text.as_ref().or(file.base64.as_ref())).chain(&steps).chain([&code]);
        let paths: BTreeSet<_> = files.iter().map(|file| file.path.as_str()).collect();
        let is_folder_too = |path: &&str| path.match_indices('/').any(|(end, _)| paths.contains(&path[..end]));
        let faults = [
            (
                code.is_empty() && steps.is_empty(),
                "spec.code is missing or empty: put the program there, or give steps",
            ),
            (
                spec.code.is_some() && spec.steps.is_some(),
                "give code or steps, not both: a program for the steps goes in files",
            ),
            (code.chars().count() > MAX_CODE_LEN, "spec.code is over 131,072 characters: put the program in files"),
            (
                texts.map(|text| text.chars().count()).sum::<usize>() > MAX_SPEC_LEN,
                "code, steps and files are over 1,000,000 characters: fetch large data through a GrantProfile",
            ),
            (
                size::of(run) + STATUS_RESERVE > size::OBJECT_LIMIT,
                "the run is too large to store with its result: give files with many < > & or control characters as base64",
            ),
            (steps.iter().any(|step| step.contains('\0')), "a step holds a NUL character"),
            (
                files.iter().any(|file| file.text.is_some() == file.base64.is_some()),
                "give each file either text or base64",
            ),
            (paths.len() < files.len() || paths.iter().any(is_folder_too), "a file's path collides with another's"),
            (BTreeSet::from_iter(&artifacts).len() < artifacts.len(), "an artifact is listed twice"),
        ];
        if let Some((_, fault)) = faults.into_iter().find(|(applies, _)| *applies) {
            return Err(InvalidRequest.because(fault));
        }
        // By position, because a refusal's message also goes into an Event.
        for (list, paths) in [
            ("files", files.iter().map(|file| &file.path).collect::<Vec<_>>()),
            ("artifacts", artifacts.iter().collect()),
        ] {
            if let Some(index) = paths.iter().position(|path| !is_project_path(path)) {
                return Err(InvalidRequest.because(format!(
                    "{list}[{index}] needs a relative path such as out/plot.png, with no . or .. in it"
                )));
            }
        }
        let decode = |(index, file): (usize, &loadline_api::File)| match file.bytes() {
            Ok(bytes) => Ok((file.path.clone(), bytes.into())),
            Err(_) => Err(InvalidRequest.because(format!("files[{index}].base64 is not standard base64 with padding"))),
        };
        let files = files.iter().enumerate().map(decode).collect::<Result<_, _>>()?;
        Ok(Self { code: code.into(), typescript, steps, files, artifacts })
    }

    pub fn into_frames(self, start: Start) -> Vec<Frame<Inward>> {
        let Self { code, typescript, steps, files, artifacts } = self;
        let start = Frame { head: Inward::Start(Start { typescript, steps, artifacts, ..start }), body: code };
        files.into_iter().map(|(path, body)| Frame { head: Inward::File { path }, body }).chain([start]).collect()
    }
}
