//! Borrowed connections whose every exchange has a time limit.
//!
//! Each exchange is one message of the simple protocol, however many statements it holds. That
//! needs nothing of a pooler, and the server either has the whole message or is still counting
//! idle time. Cut off between the extended protocol's messages, it would wait with its locks held.

use std::time::Duration;

use deadpool_postgres::{Object, Pool, PoolError};
use humantime::format_duration;
use leasehold_api::Error;
use tokio::time::timeout;
use tokio_postgres::{CancelToken, SimpleQueryMessage};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::errors::{is_contention, translate, unavailable};
use crate::settings::Settings;
use crate::table::Table;

pub(crate) struct Database {
    pub(crate) pool: Pool,
    /// How the pool's connections are secured, if it is ours and not the application's.
    pub(crate) own_tls: Option<MakeRustlsConnect>,
    pub(crate) table: Table,
    pub(crate) settings: Settings,
}

pub(crate) struct Session<'a> {
    pub(crate) database: &'a Database,
    client: Option<Object>,
    /// Whether no transaction is open and no reply is due. Otherwise a drop closes the connection.
    settled: bool,
}

/// The first column of each row of a reply that has columns.
pub(crate) type Values = Vec<Option<String>>;

impl Database {
    pub(crate) async fn session(&self) -> Result<Session<'_>, Error> {
        let limit = self.settings.connect_timeout;
        let client = match timeout(limit, self.pool.get()).await {
            Ok(Ok(client)) => client,
            Ok(Err(PoolError::Backend(error))) => return Err(translate(error)),
            Ok(Err(error)) => {
                return Err(unavailable(format!("the pool gave no connection: {error}")));
            }
            Err(_) => return Err(silence("connection", limit)),
        };
        Ok(Session { database: self, client: Some(client), settled: true })
    }

    /// Whether a connection of our own exists, and so will be free within the reply timeout.
    pub(crate) fn has_connections(&self) -> bool {
        self.own_tls.is_some() && self.pool.status().size > 0
    }

    /// Runs statements as one transaction, in one round trip.
    pub(crate) async fn run(&self, statements: &str) -> Result<Values, Error> {
        self.session().await?.run(statements).await
    }
}

impl Session<'_> {
    /// Runs statements as one transaction, in one round trip.
    pub(crate) async fn run(&mut self, statements: &str) -> Result<Values, Error> {
        self.commit(&format!("{} {statements}", self.opening())).await
    }

    /// Starts a transaction that the server ends if this client is silent for `stall`.
    pub(crate) async fn begin(&mut self, stall: Duration, first: &str) -> Result<Values, Error> {
        // The second limit is for a client that stops reading in the middle of a long reply.
        // A server on another system would log a complaint about it every time.
        let (opening, stall) = (self.opening(), stall.as_millis());
        self.query(&format!(
            "{opening} SET LOCAL idle_in_transaction_session_timeout = {stall}; \
             SELECT FROM set_config('tcp_user_timeout', '{stall}', true) \
             WHERE strpos(version(), 'linux') > 0; {first}"
        ))
        .await
    }

    /// Runs the last statements of a transaction, and commits it.
    pub(crate) async fn commit(&mut self, last: &str) -> Result<Values, Error> {
        let values = self.query(&format!("{last}; COMMIT")).await?;
        self.settled = true;
        Ok(values)
    }

    /// Runs statements within a transaction. After an error, the session is fit only to drop.
    pub(crate) async fn query(&mut self, statements: &str) -> Result<Values, Error> {
        self.settled = false;
        let result = self.exchange(statements).await;
        if result.as_ref().is_err_and(is_contention) {
            self.settled = self.exchange("ROLLBACK").await.is_ok();
        }
        result
    }

    /// Overrides the defaults of the database, role or connection that could change the outcome.
    /// Whatever can wait for a lock sets `lock_timeout` itself.
    fn opening(&self) -> String {
        format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE; SET LOCAL statement_timeout = {}; \
             SET LOCAL synchronous_commit = on;",
            self.database.settings.reply_timeout.as_millis()
        )
    }

    async fn exchange(&self, statements: &str) -> Result<Values, Error> {
        let client = self.client.as_ref().expect("only a drop takes the client");
        let limit = self.database.settings.reply_timeout;
        let Ok(reply) = timeout(limit, client.simple_query(statements)).await else {
            if let Some(tls) = self.database.own_tls.clone() {
                let limit = self.database.settings.connect_timeout;
                tokio::spawn(cancel(client.cancel_token(), tls, limit));
                // What left this one half-open has probably done the same to the idle ones.
                drop(self.database.pool.retain(|_, _| false));
            }
            return Err(silence("reply", limit));
        };
        let rows = reply.map_err(translate)?.into_iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => Some(row.try_get(0).ok()?.map(String::from)),
            _ => None,
        });
        Ok(rows.collect())
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        if let Some(client) = self.client.take().filter(|_| !self.settled) {
            drop(Object::take(client));
        }
    }
}

/// Frees a server process whose COMMIT waits for a synchronous standby. That wait heeds neither
/// `statement_timeout` nor a closed socket.
///
/// The COMMIT then reports success without being replicated, so its reply must never be read.
async fn cancel(token: CancelToken, tls: MakeRustlsConnect, limit: Duration) {
    if !matches!(timeout(limit, token.cancel_query(tls)).await, Ok(Ok(()))) {
        tracing::debug!("a statement that timed out could not be cancelled");
    }
}

fn silence(what: &str, limit: Duration) -> Error {
    unavailable(format!("PostgreSQL gave no {what} within {}", format_duration(limit)))
}
