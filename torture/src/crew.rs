//! The worker processes of one phase, as their supervisor sees them.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use parking_lot::Mutex;

use crate::clock::Time;
use crate::ledger::{Account, Ledger, Trap};
use crate::protocol::{Assignment, Order, send};
use crate::workload::WORKERS;

/// How long work may take to resume, or locks to clear. Far more than either needs, since only a
/// run that fails waits this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(45);

pub(crate) struct Crew {
    pub(crate) ledger: Arc<Mutex<Ledger>>,
    assignments: Vec<Assignment>,
    processes: Mutex<Vec<Process>>,
}

impl Crew {
    pub(crate) fn start(ledger: Arc<Mutex<Ledger>>, assignments: Vec<Assignment>) -> Result<Self> {
        let start = |(worker, assignment)| Process::start(worker, assignment, &ledger);
        let processes = assignments.iter().enumerate().map(start).collect::<Result<_>>()?;
        Ok(Self { ledger, assignments, processes: Mutex::new(processes) })
    }

    pub(crate) fn signal(&self, worker: usize, signal: Signal) -> Result<()> {
        Ok(kill(pid(&self.processes.lock()[worker].child), signal)?)
    }

    pub(crate) fn kill(&self, worker: usize) {
        self.processes.lock()[worker].end();
    }

    pub(crate) fn replace(&self, worker: usize, seed: u64) -> Result<()> {
        let assignment = Assignment { seed, ..self.assignments[worker].clone() };
        self.processes.lock()[worker] = Process::start(worker, &assignment, &self.ledger)?;
        Ok(())
    }

    /// Returns whether `condition` came true in time.
    pub(crate) fn wait(&self, limit: Duration, condition: impl Fn(&Ledger) -> bool) -> bool {
        let started = Instant::now();
        while !condition(&self.ledger.lock()) {
            if started.elapsed() > limit {
                return false;
            }
            thread::sleep(Duration::from_millis(10));
        }
        true
    }

    /// Waits until every worker and every hot lock has had a new grant, and says how long that took.
    pub(crate) fn await_work(&self) -> Result<Duration> {
        let since = Time::now();
        self.wait(PATIENCE, |ledger| ledger.stalled_since(since).is_empty());
        let stalled = self.ledger.lock().stalled_since(since).join(", ");
        ensure!(stalled.is_empty(), "work did not resume: no grant in {PATIENCE:?} for {stalled}");
        Ok(Time::now().since(since))
    }

    /// Has the workers finish what they are doing. Their clients stay open.
    pub(crate) fn stop_work(&self) -> Result<()> {
        for process in &*self.processes.lock() {
            send(&*process.orders, &Order::Stop).context("telling a worker to stop")?;
        }
        let stopped = self.wait(PATIENCE, |ledger| ledger.idle_workers == WORKERS);
        ensure!(stopped, "a worker was still in a call {PATIENCE:?} after it was told to stop");
        Ok(())
    }
}

fn pid(child: &Child) -> Pid {
    Pid::from_raw(child.id().cast_signed())
}

/// Killed on drop, by when all that it reported is in the ledger.
struct Process {
    child: Child,
    orders: Arc<ChildStdin>,
    doomed: Arc<AtomicBool>,
    clerk: Option<JoinHandle<()>>,
}

impl Process {
    fn start(worker: usize, assignment: &Assignment, ledger: &Arc<Mutex<Ledger>>) -> Result<Self> {
        // On Linux this is still the running program after a build has replaced its file.
        let linux = cfg!(target_os = "linux");
        let program = if linux { "/proc/self/exe".into() } else { std::env::current_exe()? };
        let mut child = Command::new(program)
            .args(["--worker", &serde_json::to_string(assignment)?])
            // If the supervisor dies, the kernel hangs up on a stopped process in its own group.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("starting a worker")?;
        let orders = Arc::new(child.stdin.take().expect("a piped input"));
        let reports = BufReader::new(child.stdout.take().expect("a piped output"));
        let doomed = Arc::<AtomicBool>::default();

        let (ledger, answers, expected) = (ledger.clone(), orders.clone(), doomed.clone());
        let pid = pid(&child);
        let clerk = thread::spawn(move || {
            let served = serve(reports, &answers, pid, Account::new(worker), &ledger);
            if let Err(error) = served {
                ledger.lock().complain(format!("worker {worker} cannot be heard: {error}"));
            } else if !expected.load(Ordering::SeqCst) {
                ledger.lock().complain(format!("worker {worker} ended by itself"));
            }
        });
        Ok(Self { child, orders, doomed, clerk: Some(clerk) })
    }

    fn end(&mut self) {
        let Some(clerk) = self.clerk.take() else { return };
        self.doomed.store(true, Ordering::SeqCst);
        let _ = self.child.kill();
        // The clerk may yet signal this process id, so the id is given up only after that.
        clerk.join().expect("a worker reports only on leases that it has announced");
        let _ = self.child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.end();
    }
}

fn serve(
    reports: impl BufRead,
    answers: &ChildStdin,
    pid: Pid,
    mut account: Account,
    ledger: &Mutex<Ledger>,
) -> Result<()> {
    for line in reports.lines() {
        let report = serde_json::from_str(&line?)?;
        let mut ledger = ledger.lock();
        let was_set = matches!(ledger.trap, Trap::Set(_));
        let answer = ledger.enter(&mut account, report);
        if was_set && matches!(ledger.trap, Trap::Sprung(_)) {
            // Before the answer to its read, so that it cannot get to its write.
            kill(pid, Signal::SIGSTOP)?;
        }
        drop(ledger);
        if let Some(answer) = answer {
            // A killed worker takes no answer, and the rest of its reports still count.
            let _ = send(answers, &answer);
        }
    }
    Ok(())
}
