//! The same random operations, on the Lua and on the state machine that it mirrors.
//!
//! Time passes in whole hours, by moving every stored deadline back. Each duration is half an hour
//! off that grid, so the real time that the test takes changes no outcome.

use std::collections::HashMap;
use std::time::Duration;

use leasehold_api::backend::{
    AcquireRequest, Attempt, Name, Owner, ReleaseRequest, RenewRequest, RevokeRequest,
};
use leasehold_api::state::{LockState, Standing};
use leasehold_api::{Fence, LockBackend, LockInfo, Mode};
use leasehold_redis::RedisBackend;
use test_servers::Redis;

use crate::support::*;

const HOUR: Duration = Duration::from_secs(3600);

const PASS_AN_HOUR: &str = r"
    local function earlier(time) return tonumber(time) - 3600000 end
    for _, member in ipairs(redis.call('ZRANGE', KEYS[2], 0, -1)) do
        local moved = member:gsub('^([xh])(' .. ('%d'):rep(15) .. ')', function(kind, time)
            return kind .. string.format('%015d', earlier(time))
        end):gsub('^(o%x+ %a )(%d+)', function(head, time)
            return head .. string.format('%d', earlier(time))
        end)
        if moved ~= member then
            redis.call('ZADD', KEYS[2], 0, moved)
            redis.call('ZREM', KEYS[2], member)
        end
    end
    for _, key in ipairs(KEYS) do
        local expiry = redis.call('PEXPIRETIME', key)
        if expiry > 0 then redis.call('PEXPIREAT', key, earlier(expiry)) end
    end";

struct Pair<'a> {
    backend: &'a RedisBackend,
    hands_over: bool,
    name: Name,
    model: LockState,
    now: Duration,
    /// The latest attempt of each owner, whose terms a hand-over uses.
    attempts: HashMap<Owner, AcquireRequest>,
    last_fence: Fence,
    /// Redis's fence for each of the model's.
    fences: HashMap<Fence, Fence>,
}

impl Pair<'_> {
    fn acquire_in_model(&mut self, request: &AcquireRequest) -> Attempt {
        self.last_fence += 1;
        self.model.acquire(self.now, request, self.last_fence)
    }

    /// A hand-over is an admitted waiter's next attempt, made for it.
    fn hand_over(&mut self, except: Option<Owner>) {
        self.model.advance(self.now);
        for owner in self.model.take_changes().woken() {
            let standing = self.model.entry(*owner).map(|entry| entry.standing);
            if self.hands_over && standing == Some(Standing::Admitted) && Some(*owner) != except {
                let _ = self.acquire_in_model(&self.attempts[owner].clone());
            }
        }
    }

    async fn step(&mut self, random: &mut fastrand::Rng, owner: Owner, mode: Mode) {
        let mut duration = || HOUR * random.u32(0..3) + HOUR / 2;
        let (ttl, other, name) = (duration(), duration(), self.name.clone());
        let fence = match self.model.entry(owner).map(|entry| entry.standing) {
            Some(Standing::Holding { fence, .. }) if random.u8(..5) > 0 => fence,
            _ => 0,
        };
        let real_fence = self.fences.get(&fence).copied().unwrap_or(1);
        match random.u8(..12) {
            0..6 => {
                let mut request = AcquireRequest::new(name, owner, ttl).with_mode(mode);
                if random.u8(..4) > 0 {
                    request = request.with_place(other);
                    self.attempts.insert(owner, request.clone());
                }
                self.hand_over(Some(owner));
                let hours = |busy: leasehold_api::backend::Busy| {
                    busy.retry_after().map(|delay| delay.as_secs() / HOUR.as_secs())
                };
                match (
                    self.acquire_in_model(&request),
                    self.backend.acquire(request).await.unwrap(),
                ) {
                    (Attempt::Granted(ours), Attempt::Granted(theirs)) => {
                        let known = *self.fences.entry(ours.fence()).or_insert(theirs.fence());
                        assert_eq!(known, theirs.fence());
                    }
                    (Attempt::Busy(ours), Attempt::Busy(theirs)) => {
                        assert_eq!(hours(ours), hours(theirs))
                    }
                    differing => panic!("{differing:?}"),
                }
            }
            6..8 => {
                let ours =
                    self.model.renew(self.now, &RenewRequest::new(name.clone(), owner, fence, ttl));
                let theirs =
                    self.backend.renew(RenewRequest::new(name, owner, real_fence, ttl)).await;
                assert_eq!(ours, theirs.unwrap());
            }
            8..11 => {
                let keep_for = if random.u8(..5) == 0 { other } else { Duration::ZERO };
                let request = ReleaseRequest::new(name, owner).with_keep_for(keep_for);
                let ours = self.model.release(self.now, &request);
                assert_eq!(ours, self.backend.release(request).await.unwrap());
            }
            _ => {
                let forced = random.bool();
                let revoke = |fence| match forced {
                    true => RevokeRequest::all(name.clone()),
                    false => RevokeRequest::new(name.clone(), fence),
                };
                let theirs = self.backend.admin().unwrap().revoke(revoke(real_fence)).await;
                assert_eq!(self.model.revoke(self.now, &revoke(fence)), theirs.unwrap());
            }
        }
    }

    async fn compare(&mut self) {
        self.hand_over(None);
        let ours = self.model.inspect(self.now, self.name.clone());
        let theirs = self.backend.admin().unwrap().inspect(self.name.clone()).await.unwrap();
        let outline = |info: &LockInfo| {
            let hours =
                |holder: &leasehold_api::Holder| holder.remaining().unwrap().as_secs() / 3600;
            let holders: Vec<_> = info.holders().iter().map(|h| (h.mode(), hours(h))).collect();
            (holders, info.waiting())
        };
        assert_eq!(outline(&ours), outline(&theirs));
        for (ours, theirs) in ours.holders().iter().zip(theirs.holders()) {
            let (ours, theirs) = (ours.fence().unwrap(), theirs.fence().unwrap());
            assert_eq!(*self.fences.entry(ours).or_insert(theirs), theirs);
        }
    }
}

async fn run(hands_over: bool) {
    let server = Redis::start();
    if !hands_over {
        server.query::<()>(&["ACL", "SETUSER", "default", "resetchannels"]);
    }
    let backend = backend(server.addr(), "").await;
    let modes = [Mode::Exclusive, Mode::Shared, Mode::Shared, Mode::Counted(2), Mode::Counted(3)];
    for seed in 0..40 {
        println!("seed {seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        let claimants: Vec<_> =
            (0..7).map(|_| (Owner::random(), modes[random.usize(..5)])).collect();
        let name = Name::new(format!("n{seed}")).unwrap();
        let keys = [format!("lock:{name}"), format!("lock:\x1fqueue:{name}")];
        let (model, attempts, fences) = Default::default();
        let (backend, now) = (&backend, Duration::ZERO);
        let mut pair =
            Pair { backend, hands_over, name, model, now, attempts, last_fence: 0, fences };
        for _ in 0..100 {
            if random.u8(..10) == 0 {
                server.query::<()>(&["EVAL", PASS_AN_HOUR, "2", &keys[0], &keys[1]]);
                pair.now += HOUR;
                // Redis moves the queue at the next call that opens the ledger. This is one.
                let nobody = ReleaseRequest::new(pair.name.clone(), Owner::random());
                backend.release(nobody).await.unwrap();
            } else {
                let (owner, mode) = claimants[random.usize(..claimants.len())];
                pair.step(&mut random, owner, mode).await;
            }
            pair.compare().await;
        }
        let mut fences: Vec<_> = pair.fences.into_iter().collect();
        fences.sort_unstable();
        assert!(fences.len() > 1 && fences.is_sorted_by(|a, b| a.1 < b.1), "{fences:?}");
    }
}

#[tokio::test]
async fn the_lua_matches_the_state_machine_when_waiters_poll() {
    run(false).await;
}

#[tokio::test]
async fn the_lua_matches_the_state_machine_when_it_hands_over() {
    run(true).await;
}
