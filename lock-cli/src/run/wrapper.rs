//! The process that the user started. It stands in for the command, and guards against the
//! keeper's death.

use std::ffi::OsString;
use std::io;
use std::os::fd::AsRawFd;

use nix::sys::signal::Signal;

use super::family::{Ended, Family, OnStop};
use super::relay::Outbox;
use super::role::Role;
use super::signals::{self, Caught};
use crate::exit::{self, Failure};
use crate::runtime::block_on;

const CTRL_C: Caught = Caught { signal: Signal::SIGINT, typed: true };

/// Hands the command line, which has been checked, to a keeper and waits for it.
pub(crate) fn wrap(words: &[OsString]) -> Result<u8, Failure> {
    let mut signals = signals::catch().map_err(Failure::system("catching signals"))?;
    block_on(async {
        let (family, mut outbox) =
            start_keeper(words).map_err(Failure::system("starting the lock's keeper"))?;
        let mut interrupted = false;
        let ended = loop {
            tokio::select! {
                biased;
                Some(caught) = signals.recv() => {
                    interrupted |= caught == CTRL_C;
                    outbox.send(caught);
                    if caught.signal == Signal::SIGTSTP {
                        signals::succumb(Signal::SIGTSTP);
                        outbox.send(Caught { signal: Signal::SIGCONT, typed: false });
                    }
                }
                ended = family.child_ended() => break ended,
            }
        };
        match ended {
            Ended::Exited(status) => {
                // A shell abandons a loop or script only if Ctrl-C killed what it was running.
                if interrupted && status == exit::signalled(Signal::SIGINT as i32) {
                    signals::succumb(Signal::SIGINT);
                }
                Ok(status)
            }
            Ended::Signalled(signal) => {
                family.kill_all().await;
                let message = format!(
                    "signal {signal} ended the process that keeps the lock; the command does not \
                     go on, and any hold lapses after its TTL"
                );
                Err(Failure::new(exit::LOST, message))
            }
        }
    })
}

fn start_keeper(words: &[OsString]) -> io::Result<(Family, Outbox)> {
    let (outbox, pipe) = Outbox::new()?;
    let mut keeper = Role::Keeper { pipe: pipe.as_raw_fd() }.command(words)?;
    // A stopped keeper could neither renew the lease nor end the command.
    Ok((Family::start(&mut keeper, OnStop::Resume)?, outbox))
}
