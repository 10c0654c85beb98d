//! The thread that owns the connection, so that no call blocks the runtime.
//!
//! Operations that are pending together share one transaction, and so one flush to disk.

use std::collections::VecDeque;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use leasehold_api::backend::Attempt;
use leasehold_api::state::{Answer, Operation};
use leasehold_api::{Error, ErrorKind, Fence};
use tokio::sync::oneshot;

use crate::database::{Committed, Database, LOCK_POLL};
use crate::errors::Failure;
use crate::settings::Settings;
use crate::sleepers::Sleepers;

/// The most operations of each backlog in one transaction.
const BATCH: usize = 256;
/// After writing for this long without a break, the worker lets other processes in.
const LONGEST_TURN: Duration = Duration::from_millis(25);
const BREAK: Duration = LOCK_POLL.saturating_mul(2);
/// How often an idle worker checks that its file is still there.
const IDLE_CHECK: Duration = Duration::from_secs(1);

/// The way to the thread, which ends when the last clone is dropped.
#[derive(Clone)]
pub(crate) struct Handle(mpsc::Sender<Message>);

enum Message {
    Write(Job),
    Read(Box<dyn FnOnce(&mut Worker) + Send>),
}

struct Job {
    operation: Operation,
    reply: oneshot::Sender<Result<Answer, Error>>,
    submitted: Instant,
}

struct Worker {
    settings: Settings,
    database: Option<Database>,
    last_fence: Fence,
    /// Renewals, releases and revocations, which never wait behind acquires.
    holders: VecDeque<Job>,
    acquires: VecDeque<Job>,
    sleepers: Sleepers,
    turn_started: Instant,
    last_commit: Instant,
}

impl Handle {
    /// Starts the thread. The file is opened by the first call.
    pub(crate) fn spawn(settings: Settings) -> Result<Self, Error> {
        let (sender, inbox) = mpsc::channel();
        let worker = Worker {
            settings,
            database: None,
            last_fence: 0,
            holders: VecDeque::new(),
            acquires: VecDeque::new(),
            sleepers: Sleepers::new(),
            turn_started: Instant::now(),
            last_commit: Instant::now(),
        };
        let thread = std::thread::Builder::new().name("leasehold-sqlite".into());
        thread.spawn(move || worker.run(&inbox)).map_err(|error| stopped().with_source(error))?;
        Ok(Self(sender))
    }

    pub(crate) async fn write(&self, operation: Operation) -> Result<Answer, Error> {
        let (reply, answer) = oneshot::channel();
        let job = Job { operation, reply, submitted: Instant::now() };
        self.0.send(Message::Write(job)).map_err(|_| stopped())?;
        answer.await.map_err(|_| stopped())?
    }

    /// Runs a query, which needs no write lock and so works while another process is stuck.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        query: impl Fn(&Database) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Error> {
        self.read_patiently(Duration::ZERO, query).await
    }

    /// Like `read`, but waits for a busy file for at least `patience`.
    pub(crate) async fn read_patiently<T: Send + 'static>(
        &self,
        patience: Duration,
        query: impl Fn(&Database) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Error> {
        let ((reply, answer), submitted) = (oneshot::channel(), Instant::now());
        let read = move |worker: &mut Worker| {
            let limit = worker.settings.busy_timeout.max(patience);
            while !reply.is_closed() {
                match worker.with_database(|database, _| query(database)) {
                    Err(failure) if failure.is_busy() && submitted.elapsed() < limit => {
                        std::thread::sleep(LOCK_POLL);
                    }
                    result => {
                        let path = &worker.settings.path;
                        return drop(
                            reply.send(result.map_err(|failure| failure.into_error(path))),
                        );
                    }
                }
            }
        };
        self.0.send(Message::Read(Box::new(read))).map_err(|_| stopped())?;
        answer.await.map_err(|_| stopped())?
    }
}

impl Worker {
    fn run(mut self, inbox: &mpsc::Receiver<Message>) {
        loop {
            let idle = self.holders.is_empty() && self.acquires.is_empty();
            let pause = if idle { self.sleepers.pause() } else { Some(Duration::ZERO) };
            let first = match inbox.recv_timeout(pause.unwrap_or(IDLE_CHECK)) {
                Err(RecvTimeoutError::Disconnected) => return,
                message => message.ok(),
            };
            if first.is_none() && pause.is_none() {
                self.close_if_gone();
            }
            // Collected first, so that an endless stream of reads cannot put off the writes.
            let messages: Vec<_> = first.into_iter().chain(inbox.try_iter()).collect();
            for message in messages {
                match message {
                    Message::Read(read) => read(&mut self),
                    Message::Write(job) => self.backlog(&job).push_back(job),
                }
            }
            self.write();
            if self.sleepers.pause() == Some(Duration::ZERO) {
                // Waiters also poll, and hear of a failure that way.
                let news = self.with_database(|database, _| database.news());
                self.sleepers.looked(news.unwrap_or_default());
            }
        }
    }

    /// While a deleted file is open, its `-shm` file stays in use and spoils any successor.
    fn close_if_gone(&mut self) {
        if self.database.take_if(|database| !database.is_current()).is_some() {
            tracing::warn!(path = ?self.settings.path, "the lock file is gone");
        }
    }

    fn backlog(&mut self, job: &Job) -> &mut VecDeque<Job> {
        match job.operation {
            Operation::Acquire(_) => &mut self.acquires,
            _ => &mut self.holders,
        }
    }

    fn write(&mut self) {
        // An abandoned acquire must not run: the release that undoes it may have overtaken it.
        let wanted = |backlog: &mut VecDeque<Job>| -> Vec<Job> {
            let jobs = std::iter::from_fn(|| backlog.pop_front());
            jobs.filter(|job| !job.reply.is_closed()).take(BATCH).collect()
        };
        let mut jobs = wanted(&mut self.holders);
        jobs.extend(wanted(&mut self.acquires));
        if jobs.is_empty() {
            return;
        }
        self.give_way();
        let operations: Vec<_> = jobs.iter().map(|job| &job.operation).collect();
        match self.with_database(|database, worker| {
            database.apply(&operations, &mut worker.last_fence, &worker.sleepers)
        }) {
            Ok(committed) => self.answer(jobs, committed),
            Err(failure) => self.fail(jobs, failure),
        }
    }

    /// SQLite keeps no queue for its write lock, so one that is never free for long starves others.
    fn give_way(&mut self) {
        let rested = self.last_commit.elapsed();
        if rested >= BREAK || self.turn_started.elapsed() >= LONGEST_TURN {
            std::thread::sleep(BREAK.saturating_sub(rested));
            self.turn_started = Instant::now();
        }
    }

    fn answer(&mut self, jobs: Vec<Job>, mut committed: Committed) {
        self.last_commit = Instant::now();
        // First, while the sleepers are still those whose attempts these grants answer.
        for (owner, grant) in committed.handed_over {
            self.sleepers.grant(owner, grant);
            committed.woken.push(owner);
        }
        for (job, answer) in jobs.into_iter().zip(committed.answers) {
            let answer = match (&job.operation, answer) {
                (Operation::Acquire(request), Ok(Answer::Attempt(Attempt::Busy(busy))))
                    if request.place().is_some() =>
                {
                    Ok(Answer::Attempt(Attempt::Busy(self.sleepers.add(request, busy))))
                }
                (operation, answer) => {
                    self.sleepers.wake(operation.owner());
                    answer
                }
            };
            let _ = job.reply.send(answer);
        }
        self.sleepers.wake(committed.woken);
    }

    fn fail(&mut self, jobs: Vec<Job>, failure: Failure) {
        let busy = failure.is_busy();
        let error = failure.into_error(&self.settings.path);
        for job in jobs.into_iter().rev() {
            if busy && !self.is_overdue(job.submitted) {
                self.backlog(&job).push_front(job);
            } else {
                let _ = job.reply.send(Err(error.clone()));
            }
        }
        if busy {
            // Some refusals come at once, without the busy handler's pauses.
            std::thread::sleep(LOCK_POLL);
        }
    }

    fn is_overdue(&self, submitted: Instant) -> bool {
        submitted.elapsed() >= self.settings.busy_timeout
    }

    /// Runs `work`, opening the file afresh if it was replaced or a table has gone from it.
    fn with_database<T>(
        &mut self,
        work: impl Fn(&mut Database, &mut Self) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        if let Some(mut database) = self.database.take() {
            match database.is_current().then(|| work(&mut database, self)) {
                Some(result) if !result.as_ref().is_err_and(Failure::is_missing_table) => {
                    self.database = Some(database);
                    return result;
                }
                _ => tracing::warn!(path = ?self.settings.path, "the lock file or a table is gone"),
            }
        }
        let mut database = Database::open(&self.settings)?;
        let result = work(&mut database, self);
        self.database = Some(database);
        result
    }
}

fn stopped() -> Error {
    Error::new(ErrorKind::Unavailable, "the thread that serves the SQLite file is not running")
}
