//! Finding programs, and running one as a server.

use std::env;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::cleanup::Cleanup;
use crate::startup::{Failure, await_line};

/// The server is stopped first so that it starts no more children. They are found by parent,
/// because each of PostgreSQL's has a process group of its own.
const STOP: &str = r#"kill -s STOP "$1" || exit
for child in $(pgrep -P "$1"); do kill -s KILL "$child"; done
kill -s "$2" "$1"; kill -s CONT "$1""#;

/// Looks in `PATH`, then in `folders`.
pub(crate) fn find_program(name: &str, folders: &[&str]) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain(folders.iter().map(PathBuf::from));
    folders.map(|folder| folder.join(name)).find(|program| program.is_file())
}

/// Runs a command that must succeed, and returns its output without the last newline.
#[track_caller]
pub(crate) fn run(command: &mut Command) -> String {
    let program = command.get_program().display().to_string();
    let output = match command.stdin(Stdio::null()).output() {
        Ok(output) => output,
        Err(error) => panic!("cannot run {program}: {error}"),
    };
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{program} failed ({}): {complaint}", output.status);
    String::from_utf8_lossy(&output.stdout).trim_end_matches('\n').to_owned()
}

/// A running server, which crashes when this is dropped.
#[derive(Debug)]
pub(crate) struct Process {
    child: Child,
    stop: Option<Cleanup>,
}

impl Process {
    /// Starts `command` with its output in `log`, and waits for `ready` to appear there.
    pub(crate) fn start(
        command: &mut Command,
        log: &Path,
        ready: &str,
        stop_with: Signal,
    ) -> Result<Self, Failure> {
        let _ = std::fs::remove_file(log);
        let output = File::options().create_new(true).append(true).open(log)?;
        let child = command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output).spawn();
        let program = command.get_program().display();
        let child = child.map_err(|error| Failure(format!("cannot run {program}: {error}")))?;
        let signal = stop_with.as_str().trim_start_matches("SIG");
        let stop = Some(Cleanup::new(STOP, &[child.id().to_string().as_str(), signal]));
        let mut process = Self { child, stop };
        await_line(log, ready, || matches!(process.child.try_wait(), Ok(None)))?;
        Ok(process)
    }

    pub(crate) fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Signals the server, then each of its children.
    pub(crate) fn signal_all(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid().cast_signed()), signal).expect("signalling the server");
        let children = Command::new("pgrep").args(["-P", &self.pid().to_string()]).output();
        let children = children.expect("running pgrep, which scripts/test installs").stdout;
        for child in String::from_utf8_lossy(&children).lines() {
            // It may have ended since it was listed.
            let _ = kill(Pid::from_raw(child.parse().expect("a process id")), signal);
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.stop = None;
        let _ = self.child.wait();
    }
}
