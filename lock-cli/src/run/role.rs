//! The private command lines by which the program starts itself in another role.

use std::ffi::OsString;
use std::io;
use std::os::fd::RawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::unistd::Pid;

use super::os;

const KEEPER: &str = "(keeper)";
const LAUNCHER: &str = "(launcher)";

#[derive(Clone, Copy, Debug)]
pub(super) enum Role {
    /// It inherits the reading end of the wrapper's pipe.
    Keeper {
        pipe: RawFd,
    },
    Launcher,
}

impl Role {
    /// A command that starts a child of this process in the role.
    pub(super) fn command(self, words: &[OsString]) -> io::Result<Command> {
        let mut command = Command::new(os::this_program()?);
        command.arg0("leasehold");
        let parent = Pid::this().to_string();
        match self {
            Self::Keeper { pipe } => command.args([KEEPER, &parent, &pipe.to_string()]),
            Self::Launcher => command.args([LAUNCHER, &parent]),
        };
        command.args(words);
        Ok(command)
    }

    /// Reads back the role, the parent's id and the words.
    pub(super) fn parse(words: &[OsString]) -> Option<(Self, Pid, &[OsString])> {
        let number = |word: &OsString| word.to_str()?.parse::<i32>().ok();
        let (role, parent, rest) = match words {
            [role, parent, pipe, rest @ ..] if role == KEEPER => {
                (Self::Keeper { pipe: number(pipe)? }, parent, rest)
            }
            [role, parent, rest @ ..] if role == LAUNCHER => (Self::Launcher, parent, rest),
            _ => return None,
        };
        Some((role, Pid::from_raw(number(parent)?), rest))
    }
}
