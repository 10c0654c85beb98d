//! `cas=lua`: each operation is one argument of a batched script call.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use leasehold_api::backend::{
    AcquireRequest, Attempt, Busy, Name, Release, ReleaseRequest, RenewRequest, Renewal,
    RevokeRequest,
};
use leasehold_api::{Error, Fence};
use redis::Value;

use super::store::{Primary, foreign_holder};
use crate::format::{encode_claimant, millis};
use crate::net::{Call, Failure, Node, Pass, Script};
use crate::scripts::{ACQUIRE, RELEASE, RENEW, RENEW_SHARED, REVOKE};

struct Answer {
    number: i64,
    replicated: bool,
    node: Arc<Node>,
}

impl Primary {
    pub(super) async fn acquire_by_script(
        &self,
        request: AcquireRequest,
    ) -> Result<Attempt, Error> {
        let pass = match self.replicas {
            0 => None,
            _ => Some(self.owners.enter(request.owner()).await),
        };
        let ticket = request.place().map(|_| self.mailbox.ticket());
        let attempt = ticket.as_ref().map_or(0, |ticket| ticket.attempt);
        let arguments = || {
            let (ttl, limit) = (millis(request.ttl()), request.mode().limit().unwrap_or(0));
            let place = request.place().map_or(0, millis);
            // A hand-over is written by another connection, which WAIT cannot vouch for.
            let hand_over = u8::from(self.replicas == 0);
            let mut terms = String::with_capacity(96);
            let _ = write!(terms, "{ttl} {limit} {place} {hand_over} ");
            let mut argument = String::with_capacity(44) + &request.owner().token();
            let _ = write!(argument, "{attempt:012x}");
            (argument, encode_claimant(terms, request.claimant()))
        };
        let answer = self.evaluate(&ACQUIRE, request.name(), pass, arguments).await?;
        match Fence::try_from(answer.number) {
            Ok(1..) if !answer.replicated => Err(self.unreplicated()),
            Ok(fence @ 1..) => Ok(Attempt::granted(fence)),
            _ => {
                let mut busy = Busy::new();
                if answer.number < 0 {
                    busy =
                        busy.with_retry_after(Duration::from_millis(answer.number.unsigned_abs()));
                }
                Ok(Attempt::Busy(match ticket.filter(|_| answer.node.link.is_listening()) {
                    Some(ticket) => busy.with_wakeup(ticket.wake()),
                    None => busy,
                }))
            }
        }
    }

    pub(super) async fn renew_by_script(&self, request: RenewRequest) -> Result<Renewal, Error> {
        let (name, fence, ttl) = (request.name(), request.fence(), millis(request.ttl()));
        let pass = self.grants.enter_if_used((name.clone(), fence)).await;
        let token = request.owner().token();
        let exclusive = || (format!("lh1 {token} {fence} "), ttl.to_string());
        let mut answer = self.evaluate(&RENEW, name, pass, exclusive).await?;
        if answer.number == 2 {
            let shared = || (format!("{token} {fence} {ttl}"), String::new());
            answer = self.evaluate(&RENEW_SHARED, name, None, shared).await?;
        }
        match answer.number {
            1 if answer.replicated => Ok(Renewal::renewed()),
            1 => Err(self.unreplicated()),
            _ => Ok(Renewal::NotHeld),
        }
    }

    pub(super) async fn release_by_script(
        &self,
        request: ReleaseRequest,
    ) -> Result<Release, Error> {
        let pass = match self.replicas {
            0 => None,
            _ => self.owners.enter_if_used(request.owner()).await,
        };
        let arguments = || {
            let keep_for = request.keep_for().map_or(0, millis);
            (["lh1 ", &request.owner().token(), " "].concat(), keep_for.to_string())
        };
        let answer = self.evaluate(&RELEASE, request.name(), pass, arguments).await?;
        Ok(if answer.number == 1 { Release::released() } else { Release::NotHeld })
    }

    pub(super) async fn revoke_by_script(&self, request: RevokeRequest) -> Result<Release, Error> {
        let wanted = || request.fence().map_or("all".into(), |fence| fence.to_string());
        let arguments = || (wanted(), String::new());
        match self.evaluate(&REVOKE, request.name(), None, arguments).await?.number {
            1 => Ok(Release::released()),
            2 => Err(foreign_holder()),
            _ => Ok(Release::NotHeld),
        }
    }

    /// `arguments` gives the operation's argument and its terms, afresh for each try.
    async fn evaluate(
        &self,
        script: &'static Script,
        name: &Name,
        pass: Option<Pass>,
        arguments: impl Fn() -> (String, String),
    ) -> Result<Answer, Error> {
        let slot = self.keys.slot(name);
        let key_alone = std::ptr::eq(script, &*RENEW);
        let operation = |route: crate::topology::Route| {
            let (argument, terms) = arguments();
            let call = Call {
                script,
                slot,
                common_keys: if key_alone { Arc::default() } else { self.keys.counter(slot) },
                key: self.keys.lock(name),
                companion: (!key_alone).then(|| self.keys.ledger(name, slot)),
                argument,
                terms,
                pass: pass.clone(),
            };
            async move {
                let reply = route.node.call(call, route.delivery).await?;
                let Value::Int(number) = reply.value else {
                    return Err(Failure::unexpected(route.node.address(), "reply to a script"));
                };
                Ok(Answer { number, replicated: reply.replicated, node: route.node })
            }
        };
        self.topology.run(slot, self.timeout, operation).await
    }
}
