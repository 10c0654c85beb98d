//! The pipe from the wrapper to the keeper. It carries a byte for each signal, and its end tells
//! of the wrapper's death, however that came about.

use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::RawFd;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::signal::Signal;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::sync::watch;

use super::signals::{Caught, Signals};

const TYPED: u8 = 0x80;

/// The wrapper's end.
#[derive(Debug)]
pub(super) struct Outbox(PipeWriter);

impl Outbox {
    /// Also returns the other end, which the next child inherits.
    pub(super) fn new() -> io::Result<(Self, PipeReader)> {
        let (reader, writer) = io::pipe()?;
        fcntl(&reader, FcntlArg::F_SETFD(FdFlag::empty()))?;
        Ok((Self(writer), reader))
    }

    pub(super) fn send(&mut self, Caught { signal, typed }: Caught) {
        // It fails only if the keeper has ended, which the wrapper is about to learn.
        let _ = self.0.write_all(&[signal as u8 | if typed { TYPED } else { 0 }]);
    }
}

/// The keeper's end.
#[derive(Debug)]
pub(super) struct Inbox {
    pipe: pipe::Receiver,
    own: Signals,
    suspended: watch::Sender<bool>,
}

impl Inbox {
    pub(super) fn open(inherited: RawFd, own: Signals) -> io::Result<Self> {
        // Opened by name, because taking ownership of a bare number is unsafe.
        let file = std::fs::File::open(format!("/dev/fd/{inherited}"))?;
        nix::unistd::close(inherited)?;
        Ok(Self {
            pipe: pipe::Receiver::from_file(file)?,
            own,
            suspended: watch::Sender::new(false),
        })
    }

    /// Whether Ctrl-Z has stopped the wrapper. It is kept up to date by [`next`](Self::next).
    pub(super) fn suspended(&self) -> watch::Receiver<bool> {
        self.suspended.subscribe()
    }

    /// The next signal for the command, or `None` once the wrapper is dead. It is cancel safe.
    pub(super) async fn next(&mut self) -> Option<Caught> {
        loop {
            tokio::select! {
                byte = self.pipe.read_u8() => {
                    let byte = byte.ok()?;
                    match Signal::try_from(i32::from(byte & !TYPED)).ok()? {
                        Signal::SIGTSTP => self.suspended.send_replace(true),
                        Signal::SIGCONT => self.suspended.send_replace(false),
                        signal => return Some(Caught { signal, typed: byte & TYPED != 0 }),
                    };
                }
                // Whoever signals the keeper signals the wrapper too. But a key reaches the keeper
                // only before the command has started, so the command cannot have had that one.
                Some(caught) = self.own.recv() => {
                    if caught.typed {
                        return Some(Caught { typed: false, ..caught });
                    }
                }
            }
        }
    }
}
