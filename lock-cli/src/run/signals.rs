//! Catches the signals that are passed on to the command, and Ctrl-Z.
//!
//! They are blocked and read, not handled. A handler would undo what the caller chose to ignore,
//! and the command would then die of the hang-up that `nohup` was meant to spare it.

use std::io;

use nix::sys::signal::Signal::{
    SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2,
};
use nix::sys::signal::{SigSet, Signal, raise};
use tokio::sync::mpsc;

use super::os;

const CAUGHT: [Signal; 8] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGTSTP];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Caught {
    pub(super) signal: Signal,
    /// It came from the keyboard, and so went to every process in the group.
    pub(super) typed: bool,
}

pub(super) type Signals = mpsc::UnboundedReceiver<Caught>;

/// Starts catching. Call it before any other thread exists, so that all inherit the mask.
pub(super) fn catch() -> io::Result<Signals> {
    let ignored = os::ignored_signals();
    let wanted: SigSet = CAUGHT.into_iter().filter(|&one| !ignored.contains(one)).collect();
    wanted.thread_block()?;
    // The caller may have left it blocked, and no exit would then be noticed promptly.
    SigSet::from(Signal::SIGCHLD).thread_unblock()?;
    let reader = os::SignalReader::new(wanted)?;
    let (sender, signals) = mpsc::unbounded_channel();
    std::thread::Builder::new().spawn(move || {
        while let Ok((signal, from_terminal)) = reader.read() {
            // A hang-up is the terminal's too, but goes to the session's leader alone.
            let typed = from_terminal && matches!(signal, SIGINT | SIGQUIT);
            let _ = sender.send(Caught { signal, typed });
        }
    })?;
    Ok(signals)
}

/// Has a caught signal take its usual effect on this process after all.
pub(super) fn succumb(signal: Signal) {
    let set = SigSet::from(signal);
    let _ = set.thread_unblock().and_then(|()| raise(signal)).and_then(|()| set.thread_block());
}

/// Lets the signals take their usual effect on this thread, and on a program that it executes.
pub(super) fn unblock() -> io::Result<()> {
    Ok(SigSet::from_iter(CAUGHT).thread_unblock()?)
}
