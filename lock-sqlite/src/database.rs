//! One open file, and the transactions on it. Everything here blocks.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use file_id::{FileId, get_file_id};
use leasehold_api::backend::{Attempt, Grant, ListRequest, Name, Owner};
use leasehold_api::state::{Answer, Operation};
use leasehold_api::{Error, ErrorKind, Fence, LockInfo, Page};
use rusqlite::{Connection, MAIN_DB, OpenFlags, Transaction, TransactionBehavior};

use crate::disk::Disk;
use crate::errors::Failure;
use crate::rows::{Decision, Rows};
use crate::schema::Schema;
use crate::settings::Settings;
use crate::sleepers::Sleepers;

/// How often to ask for the write lock. SQLite's own pauses grow to 100 ms, which lets a busy
/// process starve the others.
pub(crate) const LOCK_POLL: Duration = Duration::from_micros(500);
/// Polls before the worker gets control back, to serve reads and to drop abandoned calls.
const LOCK_POLLS: i32 = 50;
const SWEEP_EVERY: Duration = Duration::from_secs(5);
/// The clock is reported as set back if the fences are this far ahead of it.
const CLOCK_SLACK: Duration = Duration::from_secs(10);

pub(crate) struct Database {
    connection: Connection,
    rows: Rows,
    settings: Settings,
    file: Option<FileId>,
    next_sweep: Instant,
    seen_version: Option<i64>,
}

/// What one transaction did.
pub(crate) struct Committed {
    /// In the order of the operations.
    pub(crate) answers: Vec<Result<Answer, Error>>,
    pub(crate) woken: Vec<Owner>,
    pub(crate) handed_over: Vec<(Owner, Grant)>,
}

impl Database {
    /// Opens the file and creates the tables. A file that cannot be used is not written to.
    pub(crate) fn open(settings: &Settings) -> Result<Self, Failure> {
        let flags = OpenFlags::default().difference(OpenFlags::SQLITE_OPEN_URI);
        let mut connection = Connection::open_with_flags(&settings.path, flags)?;
        let file = get_file_id(&settings.path).ok();
        if connection.is_readonly(MAIN_DB)? {
            return Err(Error::new(ErrorKind::Denied, "the database is read-only").into());
        }
        connection.busy_handler(Some(|polls| {
            std::thread::sleep(LOCK_POLL);
            polls < LOCK_POLLS
        }))?;
        connection.set_prepared_statement_cache_capacity(32);
        let schema = Schema::new(&settings.table);
        let complete = schema.is_complete(&connection)?;

        connection.pragma_update(None, "journal_mode", "wal")?;
        let synchronous = if settings.waits_for_disk() { "full" } else { "normal" };
        connection.pragma_update(None, "synchronous", synchronous)?;
        // Without this, macOS leaves a commit in the drive's cache.
        connection.pragma_update(None, "fullfsync", settings.waits_for_disk())?;
        if !complete {
            let transaction = write_lock(&connection)?;
            schema.create(&transaction)?;
            transaction.commit()?;
        }
        let (rows, settings) = (Rows::new(&schema), settings.clone());
        Ok(Self {
            connection,
            rows,
            settings,
            file,
            next_sweep: Instant::now(),
            seen_version: None,
        })
    }

    /// Whether the path still leads here. Locks in a deleted file would exclude no newcomer.
    pub(crate) fn is_current(&self) -> bool {
        get_file_id(&self.settings.path).ok() == self.file
    }

    /// Applies the operations in one transaction. `fence` is the greatest this process has seen.
    pub(crate) fn apply(
        &mut self,
        operations: &[&Operation],
        fence: &mut Fence,
        sleepers: &Sleepers,
    ) -> Result<Committed, Failure> {
        let mut by_name = BTreeMap::<&Name, (Vec<usize>, Vec<&Operation>)>::new();
        for (position, &operation) in operations.iter().enumerate() {
            let (positions, group) = by_name.entry(operation.name()).or_default();
            positions.push(position);
            group.push(operation);
        }

        let transaction = write_lock(&self.connection)?;
        // Only now: the wait for the write lock may have outlasted a lease.
        let now = clock();
        // The counter outlasts a clock that steps back, and the clock a counter that is deleted.
        let micros = Fence::try_from(now.as_micros()).unwrap_or(Fence::MAX);
        *fence = self.rows.last_fence(&transaction)?.max(*fence).max(micros);
        let mut draw = || {
            *fence = fence.saturating_add(1);
            *fence
        };

        let (mut answers, mut woken, mut handed_over) = (BTreeMap::new(), Vec::new(), Vec::new());
        for (name, (positions, group)) in by_name {
            match self.rows.decide(&transaction, name, &group, now, &mut draw) {
                Ok(Decision { mut lock, answers: decided }) => {
                    let ready = |owner| sleepers.request(owner).map(|request| (request, draw()));
                    handed_over.extend(lock.hand_over(now, ready));
                    woken.extend(self.rows.store(&transaction, name, lock)?);
                    answers.extend(positions.into_iter().zip(decided.into_iter().map(Ok)));
                }
                // A damaged row spoils its own lock and no other.
                Err(failure @ Failure::Contents(_)) => {
                    let error = failure.into_error(&self.settings.path);
                    answers.extend(positions.into_iter().map(|at| (at, Err(error.clone()))));
                }
                Err(failure) => return Err(failure),
            }
        }
        let is_grant = |answer: &_| matches!(answer, Ok(Answer::Attempt(Attempt::Granted(_))));
        if !handed_over.is_empty() || answers.values().any(is_grant) {
            self.rows.record_fence(&transaction, *fence)?;
        }
        if self.next_sweep <= Instant::now() && !self.rows.sweep(&transaction, now)? {
            self.next_sweep = Instant::now() + SWEEP_EVERY;
        }
        transaction.commit()?;
        Ok(Committed { answers: answers.into_values().collect(), woken, handed_over })
    }

    /// The woken waiters, or `None` if no other connection has written since the last call.
    pub(crate) fn news(&mut self) -> Result<Option<Vec<Owner>>, Failure> {
        let mut query = self.connection.prepare_cached("PRAGMA data_version")?;
        let version = Some(query.query_row([], |row| row.get(0))?);
        if version == self.seen_version {
            return Ok(None);
        }
        let woken = self.rows.woken(&self.connection)?;
        self.seen_version = version;
        Ok(Some(woken))
    }

    pub(crate) fn inspect(&self, name: Name) -> Result<LockInfo, Failure> {
        let (snapshot, now) = self.snapshot()?;
        self.rows.inspect(&snapshot, name, now)
    }

    pub(crate) fn list(&self, request: &ListRequest) -> Result<Page, Failure> {
        let (snapshot, now) = self.snapshot()?;
        self.rows.list(&snapshot, request, now)
    }

    /// Starts a read. The clock is read second, so that no row in it is from the future.
    fn snapshot(&self) -> Result<(Transaction<'_>, Duration), Failure> {
        let snapshot = self.connection.unchecked_transaction()?;
        self.rows.last_fence(&snapshot)?;
        Ok((snapshot, clock()))
    }

    pub(crate) fn warnings(&self) -> Result<Vec<String>, Failure> {
        let mut warnings = Vec::new();
        if !self.settings.waits_for_disk() {
            warnings.push(
                "synchronous is normal: a power cut can undo the latest grants, and fences then \
                 keep rising only if the clock does."
                    .into(),
            );
        }
        let fence = Duration::from_micros(self.rows.last_fence(&self.connection)?);
        let ahead = Duration::from_secs(fence.saturating_sub(clock()).as_secs());
        if ahead > CLOCK_SLACK {
            warnings.push(format!(
                "The clock is {} behind the latest grant: leases from before it was set back last \
                 that much longer, and setting it forward will end newer ones early.",
                humantime::format_duration(ahead)
            ));
        }
        warnings.extend(Disk::under(&self.settings.path).warning().map(String::from));
        Ok(warnings)
    }

    /// Whether a commit outlasts a power cut.
    pub(crate) fn is_durable(&self) -> bool {
        self.settings.waits_for_disk() && Disk::under(&self.settings.path) != Disk::Memory
    }
}

fn write_lock(connection: &Connection) -> rusqlite::Result<Transaction<'_>> {
    Transaction::new_unchecked(connection, TransactionBehavior::Immediate)
}

/// The wall clock, which is the only one that all processes share and that outlasts a reboot.
fn clock() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}
