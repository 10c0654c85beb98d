//! A worker process: one client, and tasks that take locks and use the resource.

mod observed;
mod supervisor;
mod task;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use leasehold::{Connector, ErrorKind, Locks};
use tokio::sync::Notify;
use tokio::task::JoinSet;

use self::observed::Observed;
use self::supervisor::{Supervisor, report};
use self::task::Task;
use crate::protocol::{Assignment, Report};
use crate::workload::Name;

const QUICK_TASKS: usize = 4;

/// Works until the supervisor closes the pipe.
pub(crate) fn run(assignment: &str) -> Result<()> {
    let assignment = &serde_json::from_str(assignment)?;
    // Tokio would swallow a panic in one of the client's background tasks.
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("a worker {panic}");
        std::process::exit(101);
    }));
    // With one thread, a task that a renewal wakes runs only after the client has acted on it.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let supervisor = Arc::new(Supervisor::default());
        tokio::select! {
            closed = supervisor.listen() => closed,
            failed = work(assignment, &supervisor) => failed,
        }
    })
}

async fn work(assignment: &Assignment, supervisor: &Arc<Supervisor>) -> Result<()> {
    let backend = loop {
        match Connector::new().open(&assignment.url).await {
            Err(error) if error.kind() == ErrorKind::Unavailable => {}
            opened => break opened?,
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    };
    let renewals = Arc::new(Notify::new());
    let locks = Locks::new(Observed::new(backend, renewals.clone(), assignment.sabotage));

    let mut random = fastrand::Rng::with_seed(assignment.seed);
    let slow = Name::slow().into_iter().map(|name| vec![name]);
    let mut tasks = JoinSet::new();
    let crowd = vec![Name::crowd(assignment.crowd); assignment.crowd];
    for names in slow.chain(vec![Name::quick(); QUICK_TASKS]).chain(crowd) {
        let task = Task {
            locks: locks.clone(),
            supervisor: supervisor.clone(),
            renewals: renewals.clone(),
            random: random.fork(),
            names,
            quick_hold: assignment.hold,
        };
        tasks.spawn(task.run());
    }
    tasks.join_all().await;
    report(&Report::Idle);
    // The client stays open, so that a lease which it wrongly goes on renewing is found.
    std::future::pending().await
}
