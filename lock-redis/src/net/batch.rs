//! The task that sends whatever is pending, with no timer, in as few script calls as it can.
//!
//! It is one task, so a release never overtakes the acquire that it undoes.

use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use redis::{Cmd, RedisError, Value};

use super::failure::Failure;
use super::link::{Link, Session};
use super::pool::{Pool, Priority};
use super::queue::{Pending, Queue, fail};
use super::script::{Delivery, Reply, Script, merge};

/// Calls in flight for each priority. Fewer leave a long link idle, and more shrink the batches.
const IN_FLIGHT: usize = 4;

pub(super) struct Batcher {
    pub(super) link: Arc<Link>,
    pub(super) queue: Arc<Queue>,
    pub(super) pool: Pool,
    pub(super) replicas: u16,
    /// How long WAIT may take, in milliseconds.
    pub(super) replication_limit: u128,
}

impl Batcher {
    pub(super) async fn run(self) {
        loop {
            while self.queue.is_empty() {
                self.queue.arrived.notified().await;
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
        let mut in_flight = [0; 2];
        let mut taught: Vec<&Script> = Vec::new();
        let mut broken = std::pin::pin!(session.broken.cancelled());
        loop {
            for priority in [Priority::Urgent, Priority::Ordinary] {
                while in_flight[priority as usize] < IN_FLIGHT {
                    let groups = self.queue.take(priority);
                    if groups.is_empty() {
                        break;
                    }
                    for group in groups {
                        let script = group[0].call.script;
                        let by_hash = taught.iter().any(|known| std::ptr::eq(*known, script));
                        taught.extend((!by_hash).then_some(script));
                        in_flight[priority as usize] += 1;
                        // A forced yield between two sends could swap their order.
                        flights.push(tokio::task::unconstrained(async move {
                            self.send(session, group, by_hash).await;
                            priority
                        }));
                    }
                }
            }
            tokio::select! {
                biased;
                Some(priority) = flights.next() => in_flight[priority as usize] -= 1,
                () = &mut broken => return,
                () = self.queue.arrived.notified() => {}
            }
        }
    }

    async fn send(&self, session: &Session, mut group: Vec<Pending>, by_hash: bool) {
        let mut answer = self.evaluate(session, &mut group, by_hash).await;
        if matches!(&answer, Ok((Value::ServerError(error), _)) if error.code() == "NOSCRIPT") {
            answer = self.evaluate(session, &mut group, false).await;
        }
        let failed = |error: redis::ServerError| self.link.failed(session, error.into());
        match answer {
            Ok((Value::Array(values), replicated)) if values.len() == group.len() => {
                for (pending, value) in group.into_iter().zip(values) {
                    let _ = pending.reply.send(match value {
                        Value::ServerError(error) => Err(failed(error)),
                        value => Ok(Reply { value, replicated }),
                    });
                }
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
            let (value, copies): (Value, Value) = Box::pin(borrowed.query(&pipeline)).await?;
            return Ok((value, matches!(copies, Value::Int(n) if n >= self.replicas.into())));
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
