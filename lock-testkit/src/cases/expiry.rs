//! When a hold ends by itself.

use futures_util::future::try_join_all;
use leasehold_api::Mode;
use tokio::time::{sleep, sleep_until};

use crate::case::{Case, Checked, Excuse, cases};

cases! {
    "EXP-1" hold_lasts_its_ttl;
    "EXP-1" ttl_between_steps_is_rounded_up;
    "EXP-1" hold_outlives_the_client_that_took_it;
    "EXP-1" released_holds_ttl_does_not_end_its_successor;
    "EXP-2" hold_ends_soon_after_its_ttl;
    "EXP-2" hold_of_a_client_that_is_gone_ends;
    "EXP-2" successor_does_not_inherit_a_longer_ttl;
    "EXP-3" locks_expire_separately;
    "EXP-3" brief_reader_does_not_shorten_a_long_one [Shared];
    "EXP-3" renewing_one_reader_does_not_keep_another [Shared];
    "EXP-3" dead_semaphore_holder_frees_only_its_share [Counted];
}

async fn hold_lasts_its_ttl(case: &Case<'_>) -> Checked {
    let hold = case.claim_for(case.shorts(5)).hold().await?;
    hold.successor().await.map(drop)
}

/// Starts at several points within a step, because a store may round its clock down too.
async fn ttl_between_steps_is_rounded_up(case: &Case<'_>) -> Checked {
    let ttl = (case.short() * 19 / 10).min(case.can.max_ttl());
    let holds = (0..5).map(|index| async move {
        sleep(case.short() * index / 5).await;
        case.claim_for(ttl).on(&case.name(index)).hold().await?.successor().await
    });
    try_join_all(holds).await.map(drop)
}

async fn hold_outlives_the_client_that_took_it(case: &Case<'_>) -> Checked {
    let mut hold = case.claim().via(&case.recorded_client().await?).hold().await?;
    hold.claim.client = case.clients[0].clone();
    sleep(case.short()).await;
    hold.expect_live("dropping a client releases nothing").await
}

async fn released_holds_ttl_does_not_end_its_successor(case: &Case<'_>) -> Checked {
    let first = case.claim_for(case.short()).hold().await?;
    first.claim.release().await?;
    let mut second = case.claim().hold().await?;
    first.outlive().await;
    second.expect_live("only the earlier hold's TTL has passed").await
}

async fn hold_ends_soon_after_its_ttl(case: &Case<'_>) -> Checked {
    case.claim_for(case.short()).hold().await?.successor().await.map(drop)
}

async fn hold_of_a_client_that_is_gone_ends(case: &Case<'_>) -> Checked {
    let ends = case.claim_for(case.short()).via(&case.recorded_client().await?).hold().await?.ends;
    sleep_until(ends.latest).await;
    case.rival().expect_grant("the store, not the client, ends a hold").await.map(drop)
}

async fn successor_does_not_inherit_a_longer_ttl(case: &Case<'_>) -> Checked {
    case.claim().hold().await?.release().await?;
    case.claim_for(case.short()).hold().await?.successor().await.map(drop)
}

async fn locks_expire_separately(case: &Case<'_>) -> Checked {
    let mut long = case.claim().on(&case.name("long")).hold().await?;
    case.claim_for(case.short()).hold().await?.expect_successor().await?;
    long.expect_live("only another lock has expired").await
}

async fn brief_reader_does_not_shorten_a_long_one(case: &Case<'_>) -> Checked {
    let mut long = case.rival().mode(Mode::Shared).hold().await?;
    let brief = case.claim_for(case.short()).mode(Mode::Shared).hold().await?;
    brief.outlive().await;
    brief.expect_no_renewal("this reader has expired").await?;
    long.expect_live("only the other reader has expired").await
}

async fn renewing_one_reader_does_not_keep_another(case: &Case<'_>) -> Checked {
    let dead = case.claim_for(case.shorts(2)).mode(Mode::Shared).hold().await?;
    let mut live = case.rival().mode(Mode::Shared).hold().await?;
    live.expect_renewal(case.long(), "the reader is live").await?;
    live.release().await?;
    dead.expect_successor().await.map(drop)
}

async fn dead_semaphore_holder_frees_only_its_share(case: &Case<'_>) -> Checked {
    let two = Mode::Counted(2);
    let dead = case.claim_for(case.shorts(2)).mode(two).hold().await?;
    let live = case.claim().mode(two).hold().await?;
    case.rival().mode(two).expect_grant_after("the dead holder's share", dead.ends).await?;
    let third = case.rival().mode(two).expect_busy("the other holder is still live").await;
    third.excused_after(live.ends.earliest).map(drop)
}
