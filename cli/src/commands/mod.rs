//! One module for each subcommand. Each returns its exit code.

pub mod doctor;
pub mod profile;
pub mod replay;
pub mod report;
pub mod run;
pub mod session;
