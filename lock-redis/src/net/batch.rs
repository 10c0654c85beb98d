//! The task that sends whatever is pending, with no timer, in as few script calls as it can.
//!
//! It is one task, and callers bypass it only when nothing else is unanswered, so a release never
//! overtakes the acquire that it undoes.

use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use redis::{Cmd, RedisError, Value};

use super::failure::Failure;
use super::link::{Link, Session};
use super::pace::Pace;
use super::pool::{Pool, Priority};
use super::queue::{Pending, Queue, fail};
use super::script::{Delivery, Reply, merge};

pub(super) struct Batcher {
    pub(super) link: Arc<Link>,
    pub(super) queue: Queue,
    pub(super) pool: Pool,
    pub(super) replicas: u16,
    /// How long WAIT may take, in milliseconds.
    pub(super) replication_limit: u128,
}

impl Batcher {
    pub(super) async fn run(self: Arc<Self>) {
        loop {
            // A live connection is watched even with nothing to send, so that its loss is announced.
            while self.queue.is_empty() && self.link.live().is_none() {
                tokio::select! {
                    () = self.queue.arrived.notified() => {}
                    () = self.link.dialled.notified() => {}
                }
            }
            match self.link.session().await {
                Ok(session) => self.serve(&session).await,
                Err(failure) => self.queue.fail_all(&failure),
            }
            self.link.hang_up();
        }
    }

    /// Returns when the connection breaks. Calls still in flight are dropped, which fails them.
    async fn serve(&self, session: &Session) {
        let mut flights = FuturesUnordered::new();
        let mut pace = Pace::new(self.replicas > 0);
        let mut broken = std::pin::pin!(session.broken.cancelled());
        loop {
            pace.gather().await;
            if session.broken.is_cancelled() {
                return;
            }
            let pending = [Priority::Urgent, Priority::Ordinary].map(|lane| self.queue.len(lane));
            for priority in pace.lanes_to_send(pending) {
                for group in self.queue.take(priority) {
                    let flight = pace.depart(priority, group.len());
                    // A forced yield between two sends could swap their order.
                    flights.push(tokio::task::unconstrained(async move {
                        self.send(session, group).await;
                        flight
                    }));
                }
            }
            tokio::select! {
                biased;
                Some(flight) = flights.next() => pace.land(flight),
                () = &mut broken => return,
                () = self.queue.arrived.notified() => {}
            }
        }
    }

    pub(super) async fn send(&self, session: &Session, mut group: Vec<Pending>) {
        let by_hash = session.knows(group[0].call.script);
        let mut answer = self.evaluate(session, &mut group, by_hash).await;
        if matches!(&answer, Ok((Value::ServerError(error), _)) if error.code() == "NOSCRIPT") {
            answer = self.evaluate(session, &mut group, false).await;
        }
        let failed = |error: redis::ServerError| self.link.failed(session, error.into());
        match answer {
            Ok((Value::Array(values), replicated)) if values.len() == group.len() => {
                for (pending, value) in group.into_iter().zip(values) {
                    pending.answer(match value {
                        Value::ServerError(error) => Err(failed(error)),
                        value => Ok(Reply { value, replicated }),
                    });
                }
            }
            Ok((value @ Value::Int(_), replicated)) if group.len() == 1 => {
                group.remove(0).answer(Ok(Reply { value, replicated }));
            }
            Ok((Value::ServerError(error), _)) => fail(group, &failed(error)),
            Ok(_) => fail(group, &Failure::unexpected(&self.link.address, "reply to a script")),
            Err(failure) => fail(group, &failure),
        }
    }

    /// Returns the script's reply, and whether enough replicas have what it wrote.
    async fn evaluate(
        &self,
        session: &Session,
        group: &mut Vec<Pending>,
        by_hash: bool,
    ) -> Result<(Value, bool), Failure> {
        let (script, asking) = (group[0].call.script, group[0].delivery == Delivery::Asking);
        // WAIT counts only the writes of its own connection, and stalls it.
        let borrowed = match self.replicas > 0 && script.is_replicated() {
            true => Some(Box::pin(self.pool.borrow(script.priority())).await?),
            false => None,
        };
        group.retain(Pending::is_wanted);
        let calls = group.iter().map(|pending| &pending.call);
        let Some(command) = merge(calls, &session.tag, by_hash) else {
            return Ok((Value::Array(Vec::new()), true));
        };
        if let Some(mut borrowed) = borrowed {
            let mut pipeline = lead_in(asking, command);
            pipeline.cmd("WAIT").arg(self.replicas).arg(self.replication_limit);
            return match Box::pin(borrowed.query(&pipeline)).await? {
                (Value::ServerError(error), _) if error.code() == "NOSCRIPT" => {
                    Ok((Value::ServerError(error), false))
                }
                (Value::ServerError(error), _) => Err(borrowed.failed(error.into())),
                // The script has run, so this refusal must not lead to another try.
                (_, Value::ServerError(error)) => Err(borrowed.failed(error.into()).error.into()),
                (value, copies) => {
                    Ok((value, matches!(copies, Value::Int(n) if n >= self.replicas.into())))
                }
            };
        }
        let mut connection = session.connection.clone();
        let reply: Result<Value, RedisError> = if asking {
            let pipeline = lead_in(asking, command);
            Box::pin(pipeline.query_async(&mut connection)).await.map(|(value,)| value)
        } else {
            connection.send_packed_command(&command).await
        };
        Ok((reply.map_err(|error| self.link.failed(session, error))?, true))
    }
}

/// A pipeline whose errors come back as values, as those of a lone command do.
fn lead_in(asking: bool, command: Cmd) -> redis::Pipeline {
    let mut pipeline = redis::pipe();
    if asking {
        pipeline.cmd("ASKING").ignore();
    }
    pipeline.ignore_errors().add_command(command);
    pipeline
}
