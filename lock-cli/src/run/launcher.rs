//! The command's process, in the moment before it becomes the command.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use nix::unistd::{Pid, getppid, getsid};

use super::{os, signals};
use crate::exit::{self, Failure};

/// Returns only if the command cannot be started.
pub(super) fn launch(keeper: Pid, command: &[OsString]) -> Failure {
    let Some((program, arguments)) = command.split_first() else {
        return Failure::new(exit::USAGE, "there is no command to run");
    };
    if let Err(error) = prepare(keeper) {
        return Failure::system("starting the command")(error);
    }
    let error = Command::new(program).args(arguments).exec();
    let missing = error.kind() == io::ErrorKind::NotFound;
    let is_a_line = missing && arguments.is_empty() && program.as_encoded_bytes().contains(&b' ');
    let hint = if is_a_line { "; for a shell command, use sh -c" } else { "" };
    Failure::new(
        if missing { exit::NOT_FOUND } else { exit::CANNOT_EXECUTE },
        format!("cannot run {program:?}: {error}{hint}"),
    )
}

fn prepare(keeper: Pid) -> io::Result<()> {
    os::die_with_parent()?;
    // Until the keeper has a session of its own, whatever stops or kills this job takes it too.
    loop {
        if getppid() != keeper {
            return Err(io::Error::other("the lock's keeper has ended"));
        }
        if getsid(Some(keeper)) != getsid(None) {
            return signals::unblock();
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}
