//! The worker's end of its pipes.

use std::collections::VecDeque;
use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::unix::pipe;
use tokio::sync::oneshot;

use crate::protocol::{Access, LeaseId, Order, Report, send};

#[derive(Debug, Default)]
pub(super) struct Supervisor {
    awaiting: Mutex<VecDeque<oneshot::Sender<Order>>>,
    last_lease: AtomicU64,
    stopping: AtomicBool,
}

/// Blocks until the kernel has the report, so nothing that the worker does next can outrun it.
pub(super) fn report(report: &Report) {
    if send(io::stdout(), report).is_err() {
        // The supervisor has died, and nobody is left to tell.
        std::process::exit(1);
    }
}

impl Supervisor {
    /// Takes orders until the pipe closes.
    pub(super) async fn listen(&self) -> Result<()> {
        let orders = pipe::Receiver::from_owned_fd(io::stdin().as_fd().try_clone_to_owned()?)?;
        let mut lines = BufReader::new(orders).lines();
        while let Some(line) = lines.next_line().await? {
            match serde_json::from_str(&line)? {
                Order::Stop => self.stopping.store(true, Ordering::Relaxed),
                answer => {
                    let asker = self.awaiting.lock().pop_front().context("an unasked answer")?;
                    let _ = asker.send(answer);
                }
            }
        }
        Ok(())
    }

    pub(super) fn says_stop(&self) -> bool {
        self.stopping.load(Ordering::Relaxed)
    }

    pub(super) fn next_lease(&self) -> LeaseId {
        self.last_lease.fetch_add(1, Ordering::Relaxed)
    }

    pub(super) async fn access(&self, lease: LeaseId, access: Access) -> Order {
        let (asker, answer) = oneshot::channel();
        self.awaiting.lock().push_back(asker);
        report(&Report::Access(lease, access));
        answer.await.expect("an asker is kept until it is answered")
    }
}
