//! Kills and pauses.

use anyhow::Result;
use nix::sys::signal::Signal;

use super::strike::Strike;
use crate::fault::Fault;
use crate::ledger::Trap;
use crate::workload::{TTL, WORKERS};

impl Strike<'_> {
    pub(super) fn hit_workers(&mut self, fault: Fault) -> Result<()> {
        let worker = self.random.usize(..WORKERS);
        match fault {
            Fault::Kill => return self.kill(&[worker]),
            Fault::KillAll => return self.kill(&Vec::from_iter(0..WORKERS)),
            Fault::PauseHolder => self.pause_holder(worker)?,
            _ => self.pause(worker)?,
        }
        self.note(format!("worker {worker} continues"));
        self.crew.signal(worker, Signal::SIGCONT)
    }

    fn kill(&mut self, workers: &[usize]) -> Result<()> {
        self.note(format!("workers {workers:?} are killed"));
        workers.iter().for_each(|&worker| self.crew.kill(worker));
        workers.iter().try_for_each(|&worker| self.crew.replace(worker, self.random.u64(..)))
    }

    fn pause(&mut self, worker: usize) -> Result<()> {
        self.crew.signal(worker, Signal::SIGSTOP)?;
        self.note(format!("worker {worker} is paused"));
        self.linger();
        Ok(())
    }

    fn pause_holder(&mut self, worker: usize) -> Result<()> {
        self.crew.ledger.lock().trap = Trap::Set(worker);
        self.crew.wait(TTL * 5, |ledger| ledger.trap != Trap::Set(worker));
        let trap = std::mem::replace(&mut self.crew.ledger.lock().trap, Trap::Off);
        // Another fault may have kept it from getting a lock.
        let Trap::Sprung(lease) = trap else { return self.pause(worker) };
        self.note(format!("worker {worker} is paused before a write"));
        // There may be no successor: a worker paused inside a SQLite write blocks everyone.
        self.crew.wait(TTL * 4, |ledger| ledger.is_superseded(lease));
        Ok(())
    }
}
