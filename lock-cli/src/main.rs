//! The `leasehold` command: run a program under a distributed lock, and see or break locks.

mod admin;
mod args;
mod check;
mod exit;
mod report;
mod run;
mod runtime;
mod store;
mod terminal;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::CommandFactory;

use crate::args::{Cli, Command};
use crate::exit::Failure;
use crate::runtime::block_on;
use crate::store::Store;

fn main() -> ExitCode {
    let words: Vec<OsString> = std::env::args_os().skip(1).collect();
    let status = run::resume(&words).unwrap_or_else(|| start(&words));
    ExitCode::from(status.unwrap_or_else(Failure::report))
}

fn start(words: &[OsString]) -> Result<u8, Failure> {
    let Cli { url, call_timeout, command } = args::parse(words);
    let store = Store::new(url, call_timeout);
    match command {
        Command::Run(_) => run::wrap(words),
        Command::List { prefix, json } => block_on(admin::list(&store, &prefix, json)),
        Command::Show { name, json } => block_on(admin::show(&store, &name, json)),
        Command::Revoke { name, fence, .. } => block_on(admin::revoke(&store, &name, fence)),
        Command::Check => block_on(check::check(&store)),
        Command::Completions { shell } => {
            // Into a buffer, because the generator panics if it cannot write.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "leasehold", &mut script);
            report::print(&String::from_utf8_lossy(&script)).map(|()| exit::SUCCESS)
        }
    }
}
