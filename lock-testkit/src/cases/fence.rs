//! Fences rise.

use leasehold_api::Mode;

use crate::case::{Case, Checked, cases};

cases! {
    "FEN-1" fence_is_in_range;
    "FEN-2" fence_rises_across_release;
    "FEN-2" fence_rises_across_expiry;
    "FEN-2" fence_rises_for_a_new_client;
    "FEN-2" fence_rises_after_the_lock_lay_idle;
    "FEN-2" fence_rises_for_the_same_owner_after_expiry;
    "FEN-2" fence_rises_between_readers_and_writers [Shared];
}

async fn fence_is_in_range(case: &Case<'_>) -> Checked {
    let fence = case.claim().hold().await?.fence;
    let in_range = (1..=i64::MAX.unsigned_abs()).contains(&fence);
    case.ensure(in_range, "a fence in 1..=i64::MAX", fence)
}

/// Back to back, because a fence taken from a clock repeats within one tick.
async fn fence_rises_across_release(case: &Case<'_>) -> Checked {
    let mut last = 0;
    for turn in 0..30 {
        let hold = case.claim().via(&case.clients[turn / 3 % 2]).hold().await?;
        hold.expect_fence_above(std::mem::replace(&mut last, hold.fence))?;
        hold.release().await?;
    }
    Ok(())
}

async fn fence_rises_across_expiry(case: &Case<'_>) -> Checked {
    let first = case.claim_for(case.short()).hold().await?;
    first.successor().await?.expect_fence_above(first.fence)
}

async fn fence_rises_for_a_new_client(case: &Case<'_>) -> Checked {
    let mut last = 0;
    for _ in 0..3 {
        let hold = case.claim().hold().await?;
        hold.release().await?;
        last = hold.fence;
    }
    case.claim().via(&case.recorded_client().await?).hold().await?.expect_fence_above(last)
}

/// A counter kept for each name, and expired to save space, would start again.
async fn fence_rises_after_the_lock_lay_idle(case: &Case<'_>) -> Checked {
    let first = case.claim_for(case.short()).hold().await?;
    first.claim.release().await?;
    first.outlive().await;
    case.rival().hold().await?.expect_fence_above(first.fence)
}

async fn fence_rises_for_the_same_owner_after_expiry(case: &Case<'_>) -> Checked {
    let first = case.claim_for(case.short()).hold().await?;
    first.outlive().await;
    first.claim.hold().await?.expect_fence_above(first.fence)
}

async fn fence_rises_between_readers_and_writers(case: &Case<'_>) -> Checked {
    let mut last = 0;
    for mode in [Mode::Exclusive, Mode::Shared, Mode::Shared, Mode::Exclusive, Mode::Shared] {
        let hold = case.claim().mode(mode).hold().await?;
        hold.expect_fence_above(std::mem::replace(&mut last, hold.fence))?;
        hold.release().await?;
    }
    Ok(())
}
