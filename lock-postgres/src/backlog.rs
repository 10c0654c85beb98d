//! The calls that wait for a connection, and the order in which they get one.
//!
//! A name is in one transaction at a time, so its calls keep their order and never make this
//! client's connections wait for each other.

use std::collections::{HashMap, HashSet, VecDeque};

use leasehold_api::Error;
use leasehold_api::backend::Name;
use leasehold_api::state::{Answer, Operation};
use tokio::sync::oneshot;

/// Each name takes a slot in the server's lock table, which allows 64 a transaction by default.
const BATCH_NAMES: usize = 64;
/// A batch takes no further name once it has this many calls.
const BATCH_CALLS: usize = 256;
/// The most calls of holders, and the most acquires, that one name adds to a batch.
const GROUP_CALLS: usize = 128;
const MAX_CROWDED: usize = 4096;

pub(crate) struct Job {
    pub(crate) operation: Operation,
    pub(crate) reply: oneshot::Sender<Result<Answer, Error>>,
}

/// Calls on one name. Those left in it when it is given back are tried again.
pub(crate) struct Group {
    pub(crate) name: Name,
    pub(crate) jobs: Vec<Job>,
    /// Whether the name had waiters when last seen, so that the quick path would decline.
    pub(crate) crowded: bool,
    /// Whether another transaction was in the way. It then waits in a batch of its own.
    pub(crate) blocked: bool,
}

impl Group {
    pub(crate) fn fail(&mut self, error: &Error) {
        for job in self.jobs.drain(..) {
            let _ = job.reply.send(Err(error.clone()));
        }
    }
}

#[derive(Default)]
struct Pending {
    /// Renewals, releases and revocations, which never wait behind acquires.
    holders: VecDeque<Job>,
    acquires: VecDeque<Job>,
    taken: bool,
    blocked: bool,
}

#[derive(Default)]
pub(crate) struct Backlog {
    names: HashMap<Name, Pending>,
    /// Names with a holder's call, then names with an acquire. An entry may be out of date.
    ready: [VecDeque<Name>; 2],
    blocked: VecDeque<Name>,
    blocked_went_last: bool,
    crowded: HashSet<Name>,
}

impl Backlog {
    /// Adds a call, and says whether that gave a free connection something new to do.
    pub(crate) fn push(&mut self, job: Job) -> bool {
        let name = job.operation.name().clone();
        let pending = self.names.entry(name.clone()).or_default();
        let (calls, ready) = match job.operation {
            Operation::Acquire(_) => (&mut pending.acquires, &mut self.ready[1]),
            _ => (&mut pending.holders, &mut self.ready[0]),
        };
        let newly_ready = calls.is_empty() && !pending.taken && !pending.blocked;
        calls.push_back(job);
        if newly_ready {
            ready.push_back(name);
        }
        newly_ready
    }

    pub(crate) fn has_work(&self) -> bool {
        self.ready.iter().chain([&self.blocked]).any(|names| !names.is_empty())
    }

    /// Fails every call that is not in a batch or behind one.
    pub(crate) fn fail_all(&mut self, error: &Error) {
        while self.has_work() {
            for mut group in self.take() {
                group.fail(error);
                self.give_back(group);
            }
        }
    }

    /// Takes the next batch, which is empty if there is nothing to do.
    pub(crate) fn take(&mut self) -> Vec<Group> {
        let idle = self.ready.iter().all(VecDeque::is_empty);
        self.blocked_went_last = idle || !self.blocked_went_last;
        if self.blocked_went_last
            && let Some(name) = self.blocked.pop_front()
        {
            return self.group(name, true).into_iter().collect();
        }
        let (mut batch, mut calls) = (Vec::new(), 0);
        for turn in [0, 1].into_iter().cycle() {
            if batch.len() == BATCH_NAMES || calls >= BATCH_CALLS {
                break;
            }
            let Some(name) =
                self.ready[turn].pop_front().or_else(|| self.ready[1 - turn].pop_front())
            else {
                break;
            };
            batch.extend(self.group(name, false).inspect(|group| calls += group.jobs.len()));
        }
        if batch.is_empty() && !self.blocked.is_empty() { self.take() } else { batch }
    }

    fn group(&mut self, name: Name, blocked: bool) -> Option<Group> {
        let pending = self.names.get_mut(&name).filter(|p| !p.taken && p.blocked == blocked)?;
        pending.taken = true;
        let mut jobs = Vec::new();
        for calls in [&mut pending.holders, &mut pending.acquires] {
            // An abandoned acquire must not run: the release that undoes it may have overtaken it.
            let calls = std::iter::from_fn(|| calls.pop_front());
            jobs.extend(calls.filter(|job| !job.reply.is_closed()).take(GROUP_CALLS));
        }
        Some(Group { crowded: self.crowded.remove(&name), name, jobs, blocked })
    }

    pub(crate) fn give_back(&mut self, group: Group) {
        let Group { name, jobs, crowded, blocked } = group;
        if crowded {
            // Only a hint, and nobody may come back to clear it.
            if self.crowded.len() >= MAX_CROWDED {
                self.crowded.clear();
            }
            self.crowded.insert(name.clone());
        }
        let mut pending = self.names.remove(&name).unwrap_or_default();
        (pending.taken, pending.blocked) = (false, blocked && !jobs.is_empty());
        for job in jobs.into_iter().rev() {
            match job.operation {
                Operation::Acquire(_) => pending.acquires.push_front(job),
                _ => pending.holders.push_front(job),
            }
        }
        let queue = if pending.blocked {
            &mut self.blocked
        } else if !pending.holders.is_empty() {
            &mut self.ready[0]
        } else if !pending.acquires.is_empty() {
            &mut self.ready[1]
        } else {
            return;
        };
        queue.push_back(name.clone());
        self.names.insert(name, pending);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use leasehold_api::backend::{AcquireRequest, Owner, ReleaseRequest};

    use super::*;

    type Caller = oneshot::Receiver<Result<Answer, Error>>;

    fn push(backlog: &mut Backlog, name: &str, holder: bool) -> Caller {
        let (name, owner) = (Name::new(name).unwrap(), Owner::random());
        let operation = if holder {
            Operation::Release(ReleaseRequest::new(name, owner))
        } else {
            Operation::Acquire(AcquireRequest::new(name, owner, Duration::MAX))
        };
        let (reply, caller) = oneshot::channel();
        backlog.push(Job { operation, reply });
        caller
    }

    #[test]
    fn a_holder_goes_first_however_many_acquires_came_before() {
        let mut backlog = Backlog::default();
        let names = (0..2000).map(|n| if n < 1000 { n.to_string() } else { "hot".into() });
        let _waiters: Vec<_> = names.map(|name| push(&mut backlog, &name, false)).collect();
        let _holder = push(&mut backlog, "hot", true);
        assert!(matches!(backlog.take()[0].jobs[0].operation, Operation::Release(_)));
    }

    #[test]
    fn a_blocked_name_waits_alone_and_takes_turns_with_the_rest() {
        let mut backlog = Backlog::default();
        let _stuck = push(&mut backlog, "stuck", false);
        let mut callers = Vec::new();
        let mut turns = Vec::new();
        for _ in 0..5 {
            let batch = backlog.take();
            turns.push(batch.iter().map(|group| group.name.to_string()).collect::<String>());
            for mut group in batch {
                group.blocked = group.name.as_str() == "stuck";
                group.jobs.retain(|_| group.blocked);
                backlog.give_back(group);
            }
            callers.push(push(&mut backlog, "free", true));
        }
        assert_eq!(turns, ["stuck", "free", "stuck", "free", "stuck"]);
    }
}
