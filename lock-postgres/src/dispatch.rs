//! Runs pending calls in batches, on as many connections as the pool allows.
//!
//! Tasks of their own do the talking, so a caller that gives up leaves no transaction half done.

use std::sync::Arc;
use std::time::{Duration, Instant};

use leasehold_api::Error;
use leasehold_api::state::{Answer, Operation};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::backlog::{Backlog, Group, Job};
use crate::errors::{is_contention, is_missing_object, unavailable};
use crate::session::Database;
use crate::sleepers::Sleepers;
use crate::{quick, schema, transaction};

const SWEEP_EVERY: Duration = Duration::from_secs(5);
/// The most lapsed rows that one sweep deletes.
const SWEEP_ROWS: usize = 5_000;

pub(crate) struct Dispatcher {
    pub(crate) database: Arc<Database>,
    pub(crate) sleepers: Arc<Sleepers>,
    state: Mutex<State>,
}

struct State {
    backlog: Backlog,
    lanes: usize,
    next_sweep: Instant,
}

/// A task that runs batches until there are none. It tidies up even if its runtime is shut down.
struct Lane {
    dispatcher: Arc<Dispatcher>,
    batch: Vec<Group>,
    counted: bool,
}

impl Dispatcher {
    pub(crate) fn new(database: Arc<Database>) -> Self {
        let state = State { backlog: Backlog::default(), lanes: 0, next_sweep: Instant::now() };
        Self { database, sleepers: Arc::new(Sleepers::new()), state: Mutex::new(state) }
    }

    pub(crate) async fn submit(self: &Arc<Self>, operation: Operation) -> Result<Answer, Error> {
        let (reply, answer) = oneshot::channel();
        let needs_lane = {
            let mut state = self.state.lock();
            let wanted = state.backlog.push(Job { operation, reply }) || state.lanes == 0;
            let needs_lane = wanted && state.lanes < self.database.settings.pool_size;
            state.lanes += usize::from(needs_lane);
            needs_lane
        };
        if needs_lane {
            tokio::spawn(Lane { dispatcher: self.clone(), batch: Vec::new(), counted: true }.run());
        }
        answer.await.map_err(|_| unavailable("the runtime that carried the call was shut down"))?
    }

    async fn serve(&self, batch: &mut [Group]) {
        let Err(mut error) = self.attempt(batch).await else { return };
        if is_contention(&error) {
            return batch.iter_mut().for_each(|group| group.blocked = true);
        }
        if is_missing_object(&error) {
            error = match schema::ensure(&self.database).await {
                Ok(recreated) => {
                    if recreated {
                        tracing::warn!("the lock schema was dropped, and has been created again");
                    }
                    let Err(error) = self.attempt(batch).await else { return };
                    error
                }
                Err(error) => error,
            };
        }
        batch.iter_mut().for_each(|group| group.fail(&error));
    }

    async fn attempt(&self, batch: &mut [Group]) -> Result<(), Error> {
        let mut session = self.database.session().await?;
        // An abandoned acquire must not run: the release that undoes it may have overtaken it.
        batch.iter_mut().for_each(|group| group.jobs.retain(|job| !job.reply.is_closed()));
        quick::run(&mut session, batch).await?;
        transaction::run(&mut session, &self.sleepers, batch).await
    }

    /// Deletes the lapsed rows of names that nobody has come back to, every few seconds.
    async fn sweep_if_due(&self) {
        {
            let (mut state, now) = (self.state.lock(), Instant::now());
            if now < state.next_sweep {
                return;
            }
            state.next_sweep = now + SWEEP_EVERY;
        }
        let (table, now) = (self.database.table.object(""), self.database.table.object("_now"));
        let sweep = format!(
            "SET LOCAL synchronous_commit = off; SET LOCAL lock_timeout = '50ms'; \
             WITH gone AS (DELETE FROM {table} WHERE ctid = ANY (ARRAY( \
                 SELECT ctid FROM {table} WHERE until <= (SELECT {now}()) \
                 LIMIT {SWEEP_ROWS} FOR UPDATE SKIP LOCKED)) RETURNING 1) \
             SELECT 1 FROM gone HAVING count(*) = {SWEEP_ROWS}"
        );
        match self.database.run(&sweep).await {
            Ok(more) if more.is_empty() => {}
            Ok(_) => self.state.lock().next_sweep = Instant::now(),
            Err(error) => tracing::debug!(%error, "lapsed rows were not removed"),
        }
    }
}

impl Lane {
    async fn run(mut self) {
        while self.next_batch() {
            self.dispatcher.serve(&mut self.batch).await;
            self.give_back();
            self.dispatcher.sweep_if_due().await;
        }
    }

    fn next_batch(&mut self) -> bool {
        let mut state = self.dispatcher.state.lock();
        self.batch = state.backlog.take();
        // Under the same lock, or a call could arrive and count on a lane that is leaving.
        self.counted = !self.batch.is_empty();
        state.lanes -= usize::from(!self.counted);
        self.counted
    }

    fn give_back(&mut self) {
        let mut state = self.dispatcher.state.lock();
        self.batch.drain(..).for_each(|group| state.backlog.give_back(group));
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        if self.counted {
            self.batch.iter_mut().for_each(|group| group.jobs.clear());
            self.give_back();
            self.dispatcher.state.lock().lanes -= 1;
        }
    }
}
