//! Calls that are held up at each of their awaits in turn while another client overtakes them.
//!
//! A race finds a gap between two round trips only by luck. These find it every time.

use std::pin::pin;

use futures_util::future::maybe_done;
use tokio::time::timeout;

use crate::case::{Case, Checked, Hold, at_each_await, cases, finishes_within};

cases! {
    "ACQ-1" overtaken_acquire_is_refused;
    "FEN-2" overtaken_acquire_gets_the_greater_fence;
    "REL-2" overtaken_release_spares_the_successor;
    "REN-2" overtaken_renewal_spares_the_successor;
}

/// Runs `other` while `call` is held up. Also says whether `call` finished before its hold-up.
async fn overtake<A, B>(
    case: &Case<'_>,
    awaits: usize,
    call: impl Future<Output = Checked<A>>,
    other: impl Future<Output = Checked<B>>,
) -> Checked<(A, B, bool)> {
    let (mut call, mut other) = (pin!(maybe_done(call)), pin!(maybe_done(other)));
    let finished = finishes_within(awaits, call.as_mut()).await;
    // The call may be inside a transaction, which rightly makes the other wait.
    let _ = timeout(case.short().min(case.long() / 20), other.as_mut()).await;
    tokio::join!(call.as_mut(), other.as_mut());
    let (first, second) = call.take_output().zip(other.take_output()).expect("both have finished");
    Ok((first?, second?, finished))
}

async fn overtaken_acquire_is_refused(case: &Case<'_>) -> Checked {
    at_each_await(async |awaits| {
        let (slow, fast) =
            (case.claim().on(&case.name(awaits)), case.rival().on(&case.name(awaits)));
        let (slow, fast, finished) = overtake(case, awaits, slow.attempt(), fast.attempt()).await?;
        case.ensure(slow.is_err() || fast.is_err(), "one grant at most", "both were granted")?;
        Ok(finished)
    })
    .await
}

async fn overtaken_acquire_gets_the_greater_fence(case: &Case<'_>) -> Checked {
    at_each_await(async |awaits| {
        let slow = case.claim().on(&case.name(awaits));
        let in_and_out = async {
            let Ok(hold) = case.rival().on(slow.name()).attempt().await? else { return Ok(None) };
            hold.release().await.map(|()| Some(hold.fence))
        };
        let (slow, fast, finished) = overtake(case, awaits, slow.attempt(), in_and_out).await?;
        // The slow one never releases, so if both were granted it came second.
        if let (Ok(slow), Some(fast)) = (slow, fast) {
            slow.expect_fence_above(fast)?;
        }
        Ok(finished)
    })
    .await
}

/// Holds up a call of the first holder while its lock is released and taken by another.
async fn expect_successor_spared(
    case: &Case<'_>,
    stale: impl AsyncFn(&Hold<'_>) -> Checked,
) -> Checked {
    at_each_await(async |awaits| {
        let first = case.claim().on(&case.name(awaits)).hold().await?;
        let succession = async {
            first.claim.clone().via(&case.clients[1]).release().await?;
            case.rival().on(first.claim.name()).expect_grant_soon("the hold was released").await
        };
        let ((), mut next, finished) = overtake(case, awaits, stale(&first), succession).await?;
        next.expect_live("the call that was held up was another owner's").await?;
        Ok(finished)
    })
    .await
}

async fn overtaken_release_spares_the_successor(case: &Case<'_>) -> Checked {
    expect_successor_spared(case, async |hold| hold.claim.release().await.map(drop)).await
}

async fn overtaken_renewal_spares_the_successor(case: &Case<'_>) -> Checked {
    expect_successor_spared(case, async |hold| {
        case.answer(hold.claim.client.renew(hold.renew_request(case.long()))).await.map(drop)
    })
    .await
}
