//! The `loadline` command. It decides nothing: a cluster's operator does, or `loadline-sandbox` in this process.

pub mod backend;
mod commands;
pub mod manifests;
mod mcp;
mod openapi;
mod outcome;
mod project;
pub mod report;
mod terminal;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// Runs code that an AI agent wrote, in a fresh sandbox no weaker than the floor you ask for.
#[derive(Parser)]
#[command(name = "loadline", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(Box<commands::run::Run>),
    #[command(subcommand)]
    Session(commands::session::Session),
    Replay(commands::replay::Replay),
    Mcp(mcp::Mcp),
    Doctor(commands::doctor::Doctor),
    Report(commands::report::Report),
    #[command(subcommand)]
    Profile(commands::profile::Profile),
    /// Print a script that completes this command in a shell.
    Completions {
        shell: clap_complete::Shell,
    },
}

/// As clap's own, for a mistake in the arguments.
const ERROR_EXIT_CODE: u8 = 2;

pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let ended = runtime.map_err(Into::into).and_then(|runtime| {
        let ended = runtime.block_on(dispatch(command));
        // A name lookup or a read of stdin that is still under way must not hold up the exit.
        runtime.shutdown_background();
        ended
    });
    ExitCode::from(ended.unwrap_or_else(|error| {
        terminal::note(format!("{error:#}"));
        ERROR_EXIT_CODE
    }))
}

async fn dispatch(command: Command) -> anyhow::Result<u8> {
    match command {
        Command::Run(run) => run.execute().await,
        Command::Session(session) => session.execute().await,
        Command::Replay(replay) => replay.execute().await,
        Command::Mcp(mcp) => mcp.execute().await,
        Command::Doctor(doctor) => doctor.execute().await,
        Command::Report(report) => report.execute().await,
        Command::Profile(profile) => profile.execute(),
        Command::Completions { shell } => {
            let mut script = vec![];
            clap_complete::generate(shell, &mut Cli::command(), "loadline", &mut script);
            terminal::print(&script).map(|()| 0)
        }
    }
}
