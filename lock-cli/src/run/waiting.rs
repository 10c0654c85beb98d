//! Takes the lock, and meanwhile tells a terminal what it is waiting for.

use std::convert::Infallible;
use std::time::Duration;

use leasehold::{Error, Guard, Lock, LockInfo, Locks};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use crate::args::Run;
use crate::exit::{self, Failure};
use crate::report::human;
use crate::terminal::{self, StatusLine};

const REFRESH: Duration = Duration::from_secs(1);
/// A wait that is shorter than this passes without a word.
const QUIET_START: Duration = Duration::from_millis(300);

pub(super) async fn acquire(
    locks: &Locks,
    run: &Run,
    ttl: Duration,
    suspended: watch::Receiver<bool>,
) -> Result<Guard, Error> {
    let mut lock = locks.lock(&run.name).ttl(ttl).label(run.label.as_deref().unwrap_or_default());
    if run.shared {
        lock = lock.shared();
    }
    if let Some(holders) = run.max_holders {
        lock = lock.max_holders(holders);
    }
    if let Some(least) = run.hold_at_least {
        lock = lock.hold_at_least(least);
    }
    tokio::select! {
        biased;
        result = queue(lock, patience(run), suspended) => result,
        never = show_progress(locks, run.name.as_str()) => match never {},
    }
}

/// Stays out of the queue while the job is suspended. Simply stopping would hold others up: with a
/// grant that nobody takes, or in the middle of a SQLite transaction.
async fn queue(
    lock: Lock,
    patience: Option<Duration>,
    mut suspended: watch::Receiver<bool>,
) -> Result<Guard, Error> {
    let started = Instant::now();
    loop {
        let _ = suspended.wait_for(|&suspended| !suspended).await;
        let left = patience.map(|wait| wait.saturating_sub(started.elapsed()));
        tokio::select! {
            biased;
            Ok(_) = suspended.wait_for(|&suspended| suspended) => {}
            result = left.into_iter().fold(lock.clone(), Lock::wait).acquire() => return result,
        }
    }
}

pub(super) fn busy(run: &Run) -> Failure {
    let waited = patience(run).filter(|wait| !wait.is_zero());
    let after = waited.map(|wait| format!(" after {}", human(wait))).unwrap_or_default();
    Failure::new(exit::BUSY, format!("{:?} is busy{after}; the command was not run", run.name))
}

fn patience(run: &Run) -> Option<Duration> {
    if run.nonblock { Some(Duration::ZERO) } else { run.wait }
}

async fn show_progress(locks: &Locks, name: &str) -> Infallible {
    let (started, mut line) = (Instant::now(), StatusLine::default());
    sleep(QUIET_START).await;
    loop {
        // Asked each time, because `bg` and `fg` change it.
        if terminal::is_foreground() {
            let state = locks.inspect(name).await.map_or_else(|e| e.to_string(), |l| describe(&l));
            let waited = started.elapsed().as_secs();
            let waited = if waited == 0 { "0s".into() } else { human(started.elapsed()) };
            line.show(&format!("waiting {waited} for {name:?}: {state}"));
        }
        sleep_until(started + Duration::from_secs(started.elapsed().as_secs()) + REFRESH).await;
    }
}

fn describe(lock: &LockInfo) -> String {
    let Some((first, others)) = lock.holders().split_first() else { return "not held".into() };
    let mut text = match first.host().zip(first.pid()) {
        Some((host, pid)) => format!("held by pid {pid} on {host}"),
        None => "held by another library's client".into(),
    };
    text.extend(first.label().map(|label| format!(" ({label})")));
    text.extend(first.age().map(|age| format!(" for {}", human(age))));
    text.extend((!others.is_empty()).then(|| format!(" and {} more", others.len())));
    text.extend((lock.waiting() > 1).then(|| format!(", {} waiting", lock.waiting())));
    text
}
