//! One loop of acquire, read, work, write and release, with the client's trust on record.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use leasehold::{Error, ErrorKind, Guard, Lease, Lock, Locks};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::supervisor::{Supervisor, report};
use crate::clock::Time;
use crate::protocol::{Access, Grant, LeaseId, Order, Report};
use crate::workload::{Mode, Name, TTL, pick};

/// The least pause after an attempt that got nothing, so that an outage is not met with a busy loop.
const REST: Duration = Duration::from_millis(10);
/// Readings of one deadline differ by about this much, which is not worth a report.
const JITTER: Duration = Duration::from_micros(50);

pub(super) struct Task {
    pub(super) locks: Locks,
    pub(super) supervisor: Arc<Supervisor>,
    pub(super) renewals: Arc<Notify>,
    pub(super) random: fastrand::Rng,
    pub(super) names: Vec<Name>,
    pub(super) quick_hold: Duration,
}

impl Task {
    pub(super) async fn run(mut self) {
        while !self.supervisor.says_stop() {
            let name = pick(&mut self.random, &self.names);
            let mode = self.choose_mode(name);
            // Some leases are left to run out, which puts the deadline to the test with no fault.
            let lapses = name.is_slow() && self.random.u8(..6) == 0;
            let lock = self.locks.lock(name.to_string()).ttl(TTL).auto_renew(!lapses);
            let lock = match mode {
                Mode::Exclusive => lock,
                Mode::Shared => lock.shared(),
                Mode::Counted(holders) => lock.max_holders(holders),
            };
            let asked = Time::now();
            let Some(guard) = self.acquire(lock, name).await else {
                sleep(REST.max(self.quick_hold)).await;
                continue;
            };
            let grant = Grant { name, mode, fence: guard.fence(), asked, from: Time::now() };
            let id = self.supervisor.next_lease();
            let trust = Trust::begin(&guard, id, grant);
            self.hold(&guard, trust, grant, lapses).await;
            self.give_up(guard, id, lapses).await;
            if name.is_slow() {
                // Where there is no queue, coming straight back would shut the others out.
                sleep(self.up_to(TTL / 3)).await;
            }
        }
    }

    fn choose_mode(&mut self, name: Name) -> Mode {
        let capabilities = self.locks.capabilities();
        match pick(&mut self.random, name.modes()) {
            Mode::Shared if !capabilities.shared_holds() => Mode::Exclusive,
            Mode::Counted(_) if !capabilities.counted_holds() => Mode::Exclusive,
            mode => mode,
        }
    }

    fn up_to(&mut self, longest: Duration) -> Duration {
        longest.mul_f64(self.random.f64())
    }

    async fn acquire(&mut self, lock: Lock, name: Name) -> Option<Guard> {
        match self.random.u8(..20) {
            0 | 1 => excuse(lock.try_acquire().await).flatten(),
            // The future is dropped wherever it has got to.
            2 | 3 => excuse(timeout(self.up_to(REST), lock.acquire()).await.ok()?),
            choice if choice == 4 || name.is_slow() => excuse(lock.wait(TTL * 3).acquire().await),
            _ => excuse(lock.wait(self.up_to(TTL / 2)).acquire().await),
        }
    }

    async fn hold(&mut self, guard: &Guard, mut trust: Trust<'_>, grant: Grant, lapses: bool) {
        let (id, slow) = (trust.id, grant.name.is_slow());
        let work = if lapses { TTL } else { self.up_to(if slow { TTL } else { self.quick_hold }) };
        let renews_by_hand = !lapses && self.random.u8(..20) == 0;
        let Self { supervisor, renewals, .. } = &*self;
        let section = async {
            guard.check().ok()?;
            let Order::Accepted(version) = supervisor.access(id, Access::Read).await else {
                return None;
            };
            if renews_by_hand {
                excuse(guard.renew(TTL).await);
            }
            if !work.is_zero() {
                sleep(work).await;
            }
            // A quick holder relies on its first check, as if a pause had come just after a second.
            if slow {
                guard.check().ok()?;
            }
            let last = match grant.mode {
                Mode::Exclusive => Access::Replace(version),
                Mode::Counted(_) => Access::Append,
                Mode::Shared => Access::Read,
            };
            Some(supervisor.access(id, last).await)
        };
        let mut section = pin!(section);
        loop {
            let renewed = renewals.notified();
            trust.sample();
            tokio::select! {
                _ = &mut section => return trust.sample(),
                () = renewed => {}
            }
        }
    }

    async fn give_up(&mut self, guard: Guard, id: LeaseId, lapses: bool) {
        if lapses {
            // The store has to end this one by itself.
            sleep(TTL / 4).await;
        }
        let view = guard.lease();
        report(&Report::Ended(id, Time::now()));
        let mut release = Box::pin(guard.release());
        let at_once = release.as_mut().now_or_never();
        // The record ends here, so trust must too.
        if view.check().is_ok() {
            report(&Report::Misbehaved(format!("{view:?} is trusted after its release began")));
        }
        match at_once {
            Some(released) => excuse(released),
            // Dropping it leaves the release to the background.
            None if self.random.u8(..5) == 0 => None,
            None => excuse(release.await),
        };
    }
}

/// Reports how long the client would answer `check` with `Ok`, whenever that changes.
struct Trust<'a> {
    lease: &'a Lease,
    id: LeaseId,
    reported: Time,
}

impl<'a> Trust<'a> {
    fn begin(lease: &'a Lease, id: LeaseId, grant: Grant) -> Self {
        let reported = grant.from + lease.remaining();
        report(&Report::Granted(id, grant, reported));
        Self { lease, id, reported }
    }

    fn sample(&mut self) {
        // The clock comes first: a pause between the two readings then claims too little, which
        // the next sample corrects. The other order would claim trust that was never given.
        let (now, left) = (Time::now(), self.lease.remaining());
        if left.is_zero() {
            report(&Report::Ended(self.id, Time::now()));
        } else if now + left > self.reported + JITTER {
            self.reported = now + left;
            report(&Report::Trusted(self.id, self.reported));
        }
    }
}

/// Lets pass the errors that contention and faults are allowed to cause.
fn excuse<T>(result: Result<T, Error>) -> Option<T> {
    let complain = |error: &Error| match error.kind() {
        ErrorKind::Busy | ErrorKind::Lost | ErrorKind::Unavailable => {}
        kind => report(&Report::Misbehaved(format!("an error of kind {kind:?}: {error}"))),
    };
    result.inspect_err(complain).ok()
}
