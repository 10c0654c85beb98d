//! Taking an exclusive lock.

use tokio::time::sleep;

use crate::case::{Case, Checked, Excuse, cases};

cases! {
    "ACQ-1" held_lock_is_busy_for_another_client;
    "ACQ-1" held_lock_is_busy_for_another_owner_on_the_same_client;
    "ACQ-1" refused_attempts_leave_the_hold_alone;
    "ACQ-2" free_lock_is_granted_at_the_first_attempt;
    "ACQ-2" refusal_does_not_wait_for_the_lock;
    "ACQ-2" refused_attempt_leaves_nothing_behind;
    "ACQ-2" expired_lock_is_granted_at_the_first_attempt;
    "ACQ-3" repeat_returns_the_same_grant;
    "ACQ-3" repeat_through_another_client_returns_the_same_grant;
    "ACQ-3" repeat_extends_the_hold;
    "ACQ-3" repeat_never_shortens_the_hold;
    "ACQ-3" repeat_by_an_expired_owner_is_refused;
}

async fn held_lock_is_busy_for_another_client(case: &Case<'_>) -> Checked {
    case.claim().hold().await?;
    case.rival().expect_busy("another client holds the lock").await.map(drop)
}

async fn held_lock_is_busy_for_another_owner_on_the_same_client(case: &Case<'_>) -> Checked {
    case.claim().hold().await?;
    case.claim().expect_busy("another owner holds the lock").await.map(drop)
}

async fn refused_attempts_leave_the_hold_alone(case: &Case<'_>) -> Checked {
    let mut hold = case.claim().hold().await?;
    let brief = case.rival().again_for(case.can.min_ttl());
    for _ in 0..3 {
        brief.expect_busy("the lock is held").await?;
    }
    sleep(case.short()).await;
    hold.expect_live("a refused attempt changes nothing").await
}

async fn free_lock_is_granted_at_the_first_attempt(case: &Case<'_>) -> Checked {
    case.claim().expect_grant("nobody has used the name").await?;
    case.claim().on(&case.name("other")).expect_grant("only another name is held").await.map(drop)
}

async fn refusal_does_not_wait_for_the_lock(case: &Case<'_>) -> Checked {
    let hold = case.claim_for(case.shorts(5)).hold().await?;
    let refusal = case.rival().expect_busy("an attempt never waits for the lock").await;
    refusal.excused_after(hold.ends.earliest).map(drop)
}

async fn refused_attempt_leaves_nothing_behind(case: &Case<'_>) -> Checked {
    let hold = case.claim().hold().await?;
    case.rival().expect_busy("the lock is held").await?;
    hold.release().await?;
    case.claim().expect_grant("the refused attempt asked for no place").await.map(drop)
}

async fn expired_lock_is_granted_at_the_first_attempt(case: &Case<'_>) -> Checked {
    case.claim_for(case.short()).hold().await?.outlive().await;
    case.rival().expect_grant("the only hold has expired").await.map(drop)
}

async fn repeat_returns_the_same_grant(case: &Case<'_>) -> Checked {
    let first = case.claim().hold().await?;
    for _ in 0..3 {
        let again = first.claim.expect_grant("the owner holds the lock").await?;
        case.ensure_eq("the repeated fence", first.fence, again.fence)?;
    }
    first.release().await?;
    case.rival().expect_grant("repeats do not stack: one release ends the hold").await.map(drop)
}

async fn repeat_through_another_client_returns_the_same_grant(case: &Case<'_>) -> Checked {
    let first = case.claim().hold().await?;
    let elsewhere = first.claim.clone().via(&case.clients[1]);
    let again = elsewhere.expect_grant("the owner holds the lock").await?;
    case.ensure_eq("the repeated fence", first.fence, again.fence)
}

async fn repeat_extends_the_hold(case: &Case<'_>) -> Checked {
    let first = case.claim_for(case.shorts(2)).hold().await?;
    let again = first.claim.again_for(case.shorts(5)).expect_grant("the owner holds it").await?;
    case.ensure_eq("the fence", first.fence, again.fence).excused_after(first.ends.earliest)?;
    again.expect_successor().await.map(drop)
}

async fn repeat_never_shortens_the_hold(case: &Case<'_>) -> Checked {
    let mut first = case.claim().hold().await?;
    let brief = first.claim.again_for(case.can.min_ttl());
    brief.expect_grant("the owner holds the lock").await?.outlive().await;
    first.expect_live("the first TTL still runs").await
}

async fn repeat_by_an_expired_owner_is_refused(case: &Case<'_>) -> Checked {
    let stale = case.claim_for(case.short()).hold().await?;
    let mut current = stale.successor().await?;
    stale.claim.expect_busy("the lock has passed to another owner").await?;
    current.expect_live("a stale repeat changes nothing").await
}
