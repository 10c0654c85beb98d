//! The one-round-trip path, for calls that involve no queue. The server decides them.

use leasehold_api::backend::{Attempt, Release, Renewal};
use leasehold_api::state::{Answer, Operation};
use leasehold_api::{Error, Fence};
use serde_json::{Value, json};

use crate::backlog::Group;
use crate::session::Session;
use crate::wire::{argument, decode, micros};

/// Answers the calls that the server accepts, and leaves the rest in their groups.
pub(crate) async fn run(session: &mut Session<'_>, groups: &mut [Group]) -> Result<(), Error> {
    let mut groups: Vec<_> = groups.iter_mut().filter(|group| qualifies(group)).collect();
    if groups.is_empty() {
        return Ok(());
    }
    let calls = groups.iter().flat_map(|group| &group.jobs).map(|job| encode(&job.operation));
    let function = session.database.table.object("_quick");
    let statement = format!("SELECT {function}({})", argument(calls));
    let values = session.run(&statement).await?;

    let mut values = values.iter();
    for group in &mut groups {
        for job in std::mem::take(&mut group.jobs) {
            match decode(values.next()).transpose() {
                Some(fence) => drop(job.reply.send(fence.map(|it| answer(&job.operation, it)))),
                None => group.jobs.push(job),
            }
        }
    }
    Ok(())
}

fn qualifies(group: &Group) -> bool {
    let mut operations = group.jobs.iter().map(|job| &job.operation);
    let simple = |operation: &Operation| match operation {
        Operation::Acquire(_) => !group.crowded && group.jobs.len() == 1,
        Operation::Release(request) => {
            !group.crowded && group.jobs.len() == 1 && request.keep_for().is_none()
        }
        operation => matches!(operation, Operation::Renew(_)),
    };
    !group.blocked && !group.jobs.is_empty() && operations.all(simple)
}

fn encode(operation: &Operation) -> Value {
    let mut call = match operation {
        Operation::Acquire(request) => json!({
            "verb": "acquire",
            "ttl": micros(request.ttl()),
            "max_holders": request.mode().limit(),
            "pid": request.claimant().pid(),
            "host": hex::encode(request.claimant().host()),
            "label": hex::encode(request.claimant().label().unwrap_or_default()),
        }),
        Operation::Renew(request) => json!({
            "verb": "renew",
            "ttl": micros(request.ttl()),
            "fence": i64::try_from(request.fence()).ok(),
        }),
        _ => json!({ "verb": "release" }),
    };
    call["name"] = hex::encode(operation.name().as_str()).into();
    call["owner"] = operation.owner().map(|owner| owner.token()).into();
    call
}

fn answer(operation: &Operation, fence: Fence) -> Answer {
    match (operation, fence) {
        (Operation::Acquire(_), _) => Answer::Attempt(Attempt::granted(fence)),
        (Operation::Renew(_), 0) => Answer::Renewal(Renewal::NotHeld),
        (Operation::Renew(_), _) => Answer::Renewal(Renewal::renewed()),
        (_, 0) => Answer::Release(Release::NotHeld),
        _ => Answer::Release(Release::released()),
    }
}
