//! Ending a hold, at once or after a while.

use std::time::Duration;

use leasehold_api::Mode;

use crate::case::{Case, Checked, cases};

cases! {
    "REL-1" release_frees_the_lock_at_once;
    "REL-1" release_is_safe_to_repeat;
    "REL-1" release_of_an_unused_name_is_not_held;
    "REL-1" release_of_an_expired_hold_is_not_held;
    "REL-1" release_works_through_another_client;
    "REL-2" stranger_cannot_release;
    "REL-2" expired_owner_cannot_release_its_successor;
    "REL-2" delayed_duplicate_cannot_release_the_successor;
    "REL-2" release_leaves_the_owners_other_locks;
    "REL-2" stranger_cannot_shorten_a_hold_with_keep_for;
    "REL-2" reader_releases_only_its_own_share [Shared];
    "REL-2" late_release_leaves_a_semaphores_capacity_unchanged [Counted];
    "REL-3" keep_for_shortens_a_long_hold;
    "REL-3" keep_for_lengthens_a_short_hold;
    "REL-3" keep_for_under_a_millisecond_still_ends;
    "REL-3" keep_for_does_not_revive_an_expired_hold;
    "REL-3" keep_for_applies_to_one_reader [Shared];
}

async fn release_frees_the_lock_at_once(case: &Case<'_>) -> Checked {
    case.claim().hold().await?.release().await?;
    case.rival().expect_grant("the only hold was released").await.map(drop)
}

async fn release_is_safe_to_repeat(case: &Case<'_>) -> Checked {
    let hold = case.claim().hold().await?;
    hold.release().await?;
    hold.claim.expect_nothing_to_release("the hold was already released").await?;
    case.rival().expect_grant("the only hold was released").await.map(drop)
}

async fn release_of_an_unused_name_is_not_held(case: &Case<'_>) -> Checked {
    case.claim().expect_nothing_to_release("nobody has used the name").await?;
    case.rival().expect_grant("the release took nothing").await.map(drop)
}

async fn release_of_an_expired_hold_is_not_held(case: &Case<'_>) -> Checked {
    let hold = case.claim_for(case.short()).hold().await?;
    hold.outlive().await;
    hold.claim.expect_nothing_to_release("the hold has expired").await
}

async fn release_works_through_another_client(case: &Case<'_>) -> Checked {
    let mut hold = case.claim().hold().await?;
    hold.claim.client = case.clients[1].clone();
    hold.release().await?;
    case.claim().expect_grant("the only hold was released").await.map(drop)
}

async fn stranger_cannot_release(case: &Case<'_>) -> Checked {
    let mut hold = case.claim().hold().await?;
    for stranger in [case.claim(), case.rival()] {
        stranger.expect_nothing_to_release("the hold is another owner's").await?;
    }
    hold.expect_live("only strangers have sent releases").await
}

async fn expired_owner_cannot_release_its_successor(case: &Case<'_>) -> Checked {
    let stale = case.claim_for(case.short()).hold().await?;
    let mut current = stale.successor().await?;
    stale.claim.expect_nothing_to_release("the lock has passed to another owner").await?;
    current.expect_live("a stale release changes nothing").await
}

async fn delayed_duplicate_cannot_release_the_successor(case: &Case<'_>) -> Checked {
    let first = case.claim().hold().await?;
    first.release().await?;
    let mut second = case.claim().hold().await?;
    first.claim.expect_nothing_to_release("the lock has passed to another owner").await?;
    second.expect_live("a duplicate release changes nothing").await
}

async fn release_leaves_the_owners_other_locks(case: &Case<'_>) -> Checked {
    let first = case.claim().hold().await?;
    let mut second = first.claim.clone().on(&case.name("other")).hold().await?;
    first.release().await?;
    second.expect_live("only another name was released").await
}

async fn stranger_cannot_shorten_a_hold_with_keep_for(case: &Case<'_>) -> Checked {
    let mut hold = case.claim().hold().await?;
    let released = case.rival().release_after(case.can.min_ttl()).await?;
    case.ensure(!released, "NotHeld, because the hold is another owner's", "Released")?;
    case.outwait(case.can.min_ttl()).await;
    hold.expect_live("only a stranger has sent a release").await
}

async fn reader_releases_only_its_own_share(case: &Case<'_>) -> Checked {
    let first = case.claim().mode(Mode::Shared).hold().await?;
    let mut second = case.claim().mode(Mode::Shared).hold().await?;
    first.release().await?;
    first.claim.expect_nothing_to_release("this reader has already released").await?;
    second.expect_live("only the other reader has released").await?;
    second.release().await?;
    case.rival().expect_grant("both readers have released").await.map(drop)
}

async fn late_release_leaves_a_semaphores_capacity_unchanged(case: &Case<'_>) -> Checked {
    let two = Mode::Counted(2);
    let stale = case.claim_for(case.short()).mode(two).hold().await?;
    case.claim().mode(two).hold().await?;
    case.rival().mode(two).expect_grant_after("the first share", stale.ends).await?;
    stale.claim.expect_nothing_to_release("the share has expired").await?;
    case.rival().mode(two).expect_busy("two others hold the two shares").await.map(drop)
}

async fn keep_for_shortens_a_long_hold(case: &Case<'_>) -> Checked {
    let mut hold = case.claim().hold().await?;
    hold.expect_kept_for(case.shorts(3)).await?;
    hold.expect_successor().await.map(drop)
}

async fn keep_for_lengthens_a_short_hold(case: &Case<'_>) -> Checked {
    let mut hold = case.claim_for(case.shorts(2)).hold().await?;
    hold.expect_kept_for(case.shorts(5)).await?;
    hold.expect_successor().await.map(drop)
}

/// Rounded down it is zero, which many stores refuse or take to mean "never".
async fn keep_for_under_a_millisecond_still_ends(case: &Case<'_>) -> Checked {
    let mut hold = case.claim().hold().await?;
    hold.expect_kept_for(Duration::from_nanos(1)).await?;
    let rounded_up = case.window(tokio::time::Instant::now(), case.can.min_ttl());
    hold.ends.latest = rounded_up.latest;
    hold.expect_successor().await.map(drop)
}

async fn keep_for_does_not_revive_an_expired_hold(case: &Case<'_>) -> Checked {
    let hold = case.claim_for(case.short()).hold().await?;
    hold.outlive().await;
    let released = hold.claim.release_after(case.long()).await?;
    case.ensure(!released, "NotHeld, because the hold has expired", "Released")?;
    case.rival().expect_grant("the late release revived nothing").await.map(drop)
}

async fn keep_for_applies_to_one_reader(case: &Case<'_>) -> Checked {
    let mut leaving = case.claim().mode(Mode::Shared).hold().await?;
    let mut staying = case.rival().mode(Mode::Shared).hold().await?;
    leaving.expect_kept_for(case.short()).await?;
    leaving.outlive().await;
    staying.expect_live("only the other reader has released").await?;
    staying.release().await?;
    case.rival().expect_grant("the time that was kept is over").await.map(drop)
}
