//! Runs pending calls in batches, on as many connections as the pool allows.
//!
//! Tasks of their own do the talking, so a caller that gives up leaves no transaction half done.

use std::sync::Arc;
use std::time::{Duration, Instant};

use leasehold_api::Error;
use leasehold_api::state::{Answer, Operation};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::sleep;

use crate::backlog::{Backlog, Group, Job};
use crate::errors::{is_contention, is_missing_object, unavailable};
use crate::session::{Database, Session};
use crate::sleepers::Sleepers;
use crate::{quick, schema, transaction};

const REFUSAL_PAUSE: Duration = Duration::from_millis(20);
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

    async fn serve(&self, session: Session<'_>, batch: &mut [Group]) {
        let mut result = self.attempt(session, batch).await;
        if result.as_ref().is_err_and(is_missing_object) {
            tracing::warn!("part of the lock schema is gone: creating it again");
            let again = async {
                schema::ensure(&self.database).await?;
                self.attempt(self.database.session().await?, batch).await
            };
            result = again.await;
        }
        match result {
            Ok(()) => {}
            Err(error) if is_contention(&error) => {
                batch.iter_mut().for_each(|group| group.blocked = true);
            }
            Err(error) => batch.iter_mut().for_each(|group| group.fail(&error)),
        }
    }

    async fn attempt(&self, mut session: Session<'_>, batch: &mut [Group]) -> Result<(), Error> {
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
        let dispatcher = self.dispatcher.clone();
        while self.stays(|state| state.backlog.has_work()) {
            // The connection comes first, so that while a new one is being made, or refused by a
            // full server, the other lanes can take the calls.
            match dispatcher.database.session().await {
                Ok(session) => {
                    self.batch = dispatcher.state.lock().backlog.take();
                    dispatcher.serve(session, &mut self.batch).await;
                    self.give_back();
                    dispatcher.sweep_if_due().await;
                }
                Err(error) if !dispatcher.database.has_connections() => {
                    dispatcher.state.lock().backlog.fail_all(&error);
                }
                // The last lane stays, and takes a connection that exists once it is free.
                Err(_) if self.stays(|state| state.lanes == 1) => sleep(REFUSAL_PAUSE).await,
                Err(_) => return,
            }
        }
    }

    /// Decides and leaves under one lock, or a call could arrive and count on a lane that is gone.
    fn stays(&mut self, needed: impl FnOnce(&State) -> bool) -> bool {
        let mut state = self.dispatcher.state.lock();
        self.counted = needed(&state);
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
