//! The two-round-trip path: lock and load some names, run the state machine, store and commit.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use leasehold_api::backend::{Attempt, Grant, Owner, Renewal};
use leasehold_api::state::{Answer, LockState, Operation, Row};
use leasehold_api::{Error, Fence};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::backlog::Group;
use crate::errors::malformed;
use crate::session::Session;
use crate::sleepers::{Bell, Sleepers};
use crate::wire::{Stored, argument, decode};

/// Places loaded beyond one for each call that may make room. A rush of readers or lapses needs
/// more, and costs another round trip.
const SPARE_REACH: usize = 3;

/// What `_load` returns for a name that it locked.
#[derive(Deserialize)]
struct Loaded {
    now: u64,
    fences: Vec<Fence>,
    /// The ticket at the end of the window, unless the queue is shorter than that.
    edge: Option<u64>,
    last: Option<u64>,
    rows: Vec<Stored>,
}

struct Decision {
    lock: LockState,
    answers: Vec<Answer>,
    handed_over: Vec<(Owner, Grant)>,
    bells: HashMap<Owner, Arc<Bell>>,
}

/// Answers the calls of every group that can be locked, and marks the others as blocked.
pub(crate) async fn run(
    session: &mut Session<'_>,
    sleepers: &Sleepers,
    groups: &mut [Group],
) -> Result<(), Error> {
    let mut groups: Vec<_> = groups.iter_mut().filter(|group| !group.jobs.is_empty()).collect();
    if groups.is_empty() {
        return Ok(());
    }
    let (table, stall) = (&session.database.table, session.database.settings.stall_timeout);
    // Waiting for one name while holding others would spread a stall, and could deadlock.
    let wait = groups.len() == 1;
    let load = |names| format!("SELECT {}({names}, {wait})", table.object("_load"));
    let names = argument(groups.iter().map(|group| request(group, first_reach(group))));
    let loaded = session.begin(stall, &load(names)).await?;

    let mut decided = Vec::new();
    for (index, group) in groups.iter_mut().enumerate() {
        let (mut reach, mut decision) =
            (first_reach(group), decide(group, sleepers, loaded.get(index)));
        while matches!(&decision, Ok(Some(decision)) if decision.lock.reached_gap()) {
            reach = reach.saturating_mul(16);
            let wider = session.query(&load(argument([request(group, reach)]))).await?;
            decision = decide(group, sleepers, wider.first());
        }
        group.blocked = matches!(decision, Ok(None));
        match decision {
            Ok(decision) => decided.extend(decision.map(|decision| (group, decision))),
            // A damaged row spoils its own lock and no other.
            Err(error) => group.fail(&error),
        }
    }

    let (mut changes, mut woken) = (Vec::new(), Vec::new());
    for (group, decision) in &mut decided {
        woken.extend(record(group, &mut decision.lock, sleepers, &mut changes));
    }
    // A place that is lost in a crash is simply asked for again, so it need not wait for the disk.
    let only_places =
        decided.iter().all(|(_, it)| it.handed_over.is_empty() && it.answers.iter().all(is_busy));
    let haste = if only_places { "SET LOCAL synchronous_commit = off;" } else { "" };
    let (store, changes) = (table.object("_store"), argument(changes));
    let last = format!("{haste} SELECT {store}({changes}, {})", sleepers.id());
    let finished = Duration::from_micros(decode(session.commit(&last).await?.first())?);

    for (group, decision) in decided {
        reply(group, sleepers, decision, finished);
    }
    woken.into_iter().for_each(|owner| sleepers.wake(owner));
    Ok(())
}

fn first_reach(group: &Group) -> usize {
    let operations = || group.jobs.iter().map(|job| &job.operation);
    if operations().all(|operation| matches!(operation, Operation::Renew(_))) {
        return 0;
    }
    SPARE_REACH + operations().filter(|it| matches!(it, Operation::Release(_))).count()
}

fn request(group: &Group, reach: usize) -> Value {
    let operations = || group.jobs.iter().map(|job| &job.operation);
    json!({
        "name": hex::encode(group.name.as_str()),
        "owners": operations().filter_map(Operation::owner).map(Owner::token).collect::<Value>(),
        // One for each acquire, and one for the waiter that each release may hand over to.
        "draws": operations().filter(|it| !matches!(it, Operation::Renew(_))).count(),
        "reach": reach,
    })
}

/// Runs the calls on what was loaded. `None` means that the name could not be locked.
fn decide(
    group: &Group,
    sleepers: &Sleepers,
    json: Option<&Option<String>>,
) -> Result<Option<Decision>, Error> {
    let Some(Loaded { now, fences, edge, last, rows }) = decode(json)? else { return Ok(None) };
    let mut lock: LockState = rows.into_iter().map(Stored::into_entry).collect::<Result<_, _>>()?;
    if let Some((edge, last)) = edge.zip(last) {
        lock = lock.with_gap(edge.saturating_add(1)..=last);
    }
    let (now, mut fences) = (Duration::from_micros(now), fences.into_iter());
    let mut answers = Vec::new();
    for job in &group.jobs {
        let fence = match job.operation {
            Operation::Acquire(_) => fences.next().ok_or_else(|| malformed("list of fences"))?,
            _ => 0,
        };
        answers.push(job.operation.apply(&mut lock, now, || fence));
    }
    let mut bells = HashMap::new();
    let handed_over = lock.hand_over(now, |owner| {
        let (request, bell) = sleepers.attempt(owner)?;
        bells.insert(owner, bell);
        Some((request, fences.next()?))
    });
    Ok(Some(Decision { lock, answers, handed_over, bells }))
}

/// Adds a lock's changes to the argument of `_store`, and returns the waiters to wake.
fn record(
    group: &Group,
    lock: &mut LockState,
    sleepers: &Sleepers,
    calls: &mut Vec<Value>,
) -> Vec<Owner> {
    let (name, changes) = (hex::encode(group.name.as_str()), lock.take_changes());
    let bare = |verb, owner: Owner| json!({ "verb": verb, "name": name, "owner": owner.token() });
    calls.extend(changes.touched().iter().map(|&owner| match lock.entry(owner).map(Row::from) {
        Some(row) => json!({
            "verb": "put",
            "name": name,
            "owner": owner.token(),
            "ticket": row.ticket,
            "fence": row.fence,
            "since": row.since,
            "until": row.until,
            "max_holders": row.max_holders,
            "pid": row.pid,
            "host": hex::encode(row.host),
            "label": hex::encode(row.label),
            "listener": sleepers.has(owner).then(|| sleepers.id()),
        }),
        None => bare("delete", owner),
    }));
    calls.extend(changes.woken().iter().map(|&owner| bare("wake", owner)));
    changes.woken().to_vec()
}

fn reply(group: &mut Group, sleepers: &Sleepers, decision: Decision, finished: Duration) {
    let Decision { lock, answers, handed_over, bells } = decision;
    let has_lapsed = |owner| lock.entry(owner).is_some_and(|entry| entry.until <= finished);
    for (owner, grant) in handed_over {
        bells[&owner].ring(Some(grant).filter(|_| !has_lapsed(owner)));
        // It may have moved on to another attempt, which must ask for itself.
        sleepers.wake(owner);
    }
    group.crowded = lock.head().is_some() || answers.iter().any(is_busy);
    for (job, answer) in std::mem::take(&mut group.jobs).into_iter().zip(answers) {
        let claims_a_hold = matches!(
            answer,
            Answer::Attempt(Attempt::Granted(_)) | Answer::Renewal(Renewal::Renewed(_))
        );
        // The write was held up for so long that the hold has lapsed already: decide again.
        if claims_a_hold && job.operation.owner().is_some_and(has_lapsed) {
            group.jobs.push(job);
        } else {
            let _ = job.reply.send(Ok(answer));
        }
    }
}

fn is_busy(answer: &Answer) -> bool {
    matches!(answer, Answer::Attempt(Attempt::Busy(_)))
}
