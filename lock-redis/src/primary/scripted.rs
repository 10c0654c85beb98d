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
use crate::format::{append_claimant, millis};
use crate::net::{Call, Failure, Node, Pass, Script, Words};
use crate::scripts::{ACQUIRE, RELEASE, RENEW, RENEW_SHARED, REVOKE};
use crate::topology::Route;

struct Answer {
    number: i64,
    replicated: bool,
    node: Arc<Node>,
}

impl Primary {
    pub(super) async fn acquire_by_script(
        &self,
        request: &AcquireRequest,
    ) -> Result<Attempt, Error> {
        let pass = match self.replicas {
            0 => None,
            _ => Some(self.owners.enter(request.owner()).await),
        };
        let ticket = request.place().map(|_| self.mailbox.ticket());
        let attempt = ticket.as_ref().map_or(0, |ticket| ticket.attempt);
        let token = request.owner().token();
        let argument = |text: &mut String| _ = write!(text, "lh1 {token}{attempt:012x}");
        let terms = |text: &mut String| {
            let (ttl, limit) = (millis(request.ttl()), request.mode().limit().unwrap_or(0));
            let place = request.place().map_or(0, millis);
            // A hand-over is written by another connection, which WAIT cannot vouch for.
            let hand_over = u8::from(self.replicas == 0);
            let _ = write!(text, "{ttl} {limit} {place} {hand_over} ");
            append_claimant(text, request.claimant());
        };
        let answer = self.evaluate(&ACQUIRE, request.name(), pass, [&argument, &terms]).await?;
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

    pub(super) async fn renew_by_script(&self, request: &RenewRequest) -> Result<Renewal, Error> {
        let (name, fence, ttl) = (request.name(), request.fence(), millis(request.ttl()));
        let pass = self.grants.enter_if_used((name.clone(), fence)).await;
        let token = request.owner().token();
        let head = |text: &mut String| _ = write!(text, "lh1 {token} {fence} ");
        let terms = |text: &mut String| _ = write!(text, "{ttl}");
        let mut answer = self.evaluate(&RENEW, name, pass, [&head, &terms]).await?;
        if answer.number == 2 {
            let argument = |text: &mut String| _ = write!(text, "{token} {fence} {ttl}");
            answer = self.evaluate(&RENEW_SHARED, name, None, [&argument, &|_| {}]).await?;
        }
        match answer.number {
            1 if answer.replicated => Ok(Renewal::renewed()),
            1 => Err(self.unreplicated()),
            _ => Ok(Renewal::NotHeld),
        }
    }

    pub(super) async fn release_by_script(
        &self,
        request: &ReleaseRequest,
    ) -> Result<Release, Error> {
        let pass = match self.replicas {
            0 => None,
            _ => self.owners.enter_if_used(request.owner()).await,
        };
        let head = |text: &mut String| text.extend(["lh1 ", &request.owner().token(), " "]);
        let terms =
            |text: &mut String| _ = write!(text, "{}", request.keep_for().map_or(0, millis));
        let answer = self.evaluate(&RELEASE, request.name(), pass, [&head, &terms]).await?;
        Ok(if answer.number == 1 { Release::released() } else { Release::NotHeld })
    }

    pub(super) async fn revoke_by_script(&self, request: RevokeRequest) -> Result<Release, Error> {
        let wanted = request.fence().map_or("all".into(), |fence| fence.to_string());
        let argument = |text: &mut String| text.push_str(&wanted);
        match self.evaluate(&REVOKE, request.name(), None, [&argument, &|_| {}]).await?.number {
            1 => Ok(Release::released()),
            2 => Err(foreign_holder()),
            _ => Ok(Release::NotHeld),
        }
    }

    /// The writers append the operation's argument and its terms, afresh for each try.
    async fn evaluate(
        &self,
        script: &'static Script,
        name: &Name,
        pass: Option<Pass>,
        [argument, terms]: [&(dyn Fn(&mut String) + Sync); 2],
    ) -> Result<Answer, Error> {
        let slot = self.keys.slot(name);
        let key_alone = std::ptr::eq(script, &*RENEW);
        let operation = |route: Route| {
            let key = |text: &mut String| text.extend([self.keys.prefix(), name.as_str()]);
            let ledger = |text: &mut String| {
                if !key_alone {
                    self.keys.append_ledger(text, name, slot);
                }
            };
            let call = Call {
                script,
                slot,
                common_keys: if key_alone { Arc::default() } else { self.keys.counter(slot) },
                words: Words::new([&key, &ledger, argument, terms]),
                pass: pass.clone(),
            };
            let reply = route.node.call(call, route.delivery);
            async move {
                let reply = reply.await?;
                let Value::Int(number) = reply.value else {
                    return Err(Failure::unexpected(route.node.address(), "reply to a script"));
                };
                Ok(Answer { number, replicated: reply.replicated, node: route.node })
            }
        };
        self.topology.run(slot, self.timeout, operation).await
    }
}
