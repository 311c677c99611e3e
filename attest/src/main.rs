//! The `loadline-attest` command.

mod export;
mod serve;

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, ensure};
use clap::Parser;
use loadline_attest::{
    bundle::{self, Order},
    entry::Entry,
    keys,
};

/// Signs and verifies Loadline's run records.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Make an Ed25519 key pair, as PEM.
    Keygen {
        #[arg(long, value_name = "FILE", default_value = "key.pem")]
        private: PathBuf,
        #[arg(long, value_name = "FILE", default_value = "key.pub")]
        public: PathBuf,
    },
    /// Check finished runs and closed sessions, given as JSON, and print them as a signed bundle.
    Sign {
        /// The private key.
        #[arg(long, value_name = "FILE")]
        key: PathBuf,
        /// - for standard input.
        #[arg(default_value = "-")]
        file: PathBuf,
    },
    /// Verify a bundle, signed resources or the attester's log, offline.
    #[command(after_help = "Exit code 0: all is verified. 1: something is wrong. 3: a session is not proven complete.")]
    Verify {
        /// A public key. Repeat it to accept several.
        #[arg(long, value_name = "FILE", required = true)]
        key: Vec<PathBuf>,
        /// Accept any order, repeats and several sessions, as in merged logs or a kubectl listing.
        #[arg(long)]
        unordered: bool,
        /// - for standard input.
        #[arg(default_value = "-")]
        file: PathBuf,
    },
    Export(export::Export),
    /// Sign the cluster's runs and sessions as they finish, and print each envelope.
    Serve {
        /// The private key. It is read again for each record, so a rotation needs no restart.
        #[arg(long, value_name = "FILE")]
        key: PathBuf,
    },
}

const NOT_PROVEN_COMPLETE: u8 = 3;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let ended = match Command::parse() {
        Command::Keygen { private, public } => keys::generate(&private, &public).map(|()| 0),
        Command::Sign { key, file } => sign(&key, &file).map(|()| 0),
        Command::Verify { key, unordered, file } => {
            verify(&key, if unordered { Order::Any } else { Order::Strict }, &file)
        }
        Command::Export(export) => export.execute().await.map(|()| 0),
        Command::Serve { key } => serve::run(key).await.map(|()| 0),
    };
    ExitCode::from(ended.unwrap_or_else(|error| {
        note(&format!("{error:#}"));
        1
    }))
}

/// A bundle's text must not steer the terminal.
fn note(text: &str) {
    eprintln!("loadline-attest: {}", text.replace(char::is_control, " "));
}

fn open(path: &Path) -> anyhow::Result<impl BufRead> {
    let source: Box<dyn io::Read> = match path == "-" {
        true => Box::new(io::stdin()),
        false => Box::new(File::open(path).with_context(|| format!("cannot read {}", path.display()))?),
    };
    Ok(BufReader::with_capacity(
        64 << 10,
        encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source),
    ))
}

fn sign(key: &Path, file: &Path) -> anyhow::Result<()> {
    let (key, mut output, mut count) = (keys::read_private(key)?, io::BufWriter::new(io::stdout().lock()), 0);
    for value in bundle::values(open(file)?) {
        count += 1;
        let entry = value
            .and_then(|resource| Entry::check(&resource))
            .with_context(|| format!("entry {count} is not signed"))?;
        output.write_all(entry.to_line(&entry.sign(&key)).as_bytes())?;
    }
    ensure!(count > 0, "there is nothing to sign");
    Ok(output.flush()?)
}

fn verify(key_files: &[PathBuf], order: Order, file: &Path) -> anyhow::Result<u8> {
    let keys = key_files.iter().map(|path| keys::read_public(path)).collect::<Result<Vec<_>, _>>()?;
    let verdict = bundle::verify(open(file)?, &keys, order)?;
    if verdict.unfinished > 0 {
        writeln!(io::stdout(), "passed over, as refused or unfinished: {}", verdict.unfinished)?;
    }
    writeln!(
        io::stdout(),
        "verified runs: {}, of them lost: {}, complete sessions: {}",
        verdict.runs,
        verdict.lost_runs,
        verdict.complete_sessions
    )?;
    verdict.unproven.iter().for_each(|cause| note(cause));
    Ok(if verdict.unproven.is_empty() { 0 } else { NOT_PROVEN_COMPLETE })
}
