//! What a backend declares is true, and what it shows is safe to show.

use crate::case::{Case, Checked, PATIENCE, cases};
use crate::hooks::Hook;

cases! {
    "CAP-1" declaration_is_coherent_and_the_same_for_every_client;
    "CAP-1" shortest_ttl_works;
    "CAP-1" longest_ttl_works;
    "CAP-1" hold_survives_a_restart [SurvivesRestart, Restart];
    "CAP-1" hold_survives_a_failover [SurvivesFailover, Failover];
    "ERR-2" client_works_again_after_a_restart [Restart];
    "ERR-2" client_works_again_after_a_failover [Failover];
    "ERR-3" debug_output_holds_no_secret;
}

async fn declaration_is_coherent_and_the_same_for_every_client(case: &Case<'_>) -> Checked {
    let [first, second] = case.clients.each_ref().map(|c| (c.capabilities(), c.admin().is_some()));
    case.ensure_eq("the second client's declaration", first, second)?;
    let can = case.can;
    let coherent =
        can.min_ttl() <= can.max_ttl() && !can.ttl_step().is_zero() && can.max_name_bytes() > 0;
    case.ensure(coherent, "bounds that some TTL and name can meet", format_args!("{can:?}"))
}

async fn shortest_ttl_works(case: &Case<'_>) -> Checked {
    // A store that votes may find so short a lease over before the votes are in, and try again.
    let claim = case.claim_for(case.can.min_ttl());
    claim.expect_grant_soon("the lock is free").await?.expect_successor().await.map(drop)
}

/// Thirty days in milliseconds is more than an `i32` holds.
async fn longest_ttl_works(case: &Case<'_>) -> Checked {
    let longest = case.can.max_ttl();
    let mut hold = case.claim_for(longest).expect_grant("the lock is free").await?;
    let checked = async {
        tokio::time::sleep(case.short()).await;
        hold.expect_renewal(longest, "the longest TTL has not passed").await?;
        hold.expect_live("the longest TTL has not passed").await?;
        hold.expect_kept_for(longest).await?;
        case.rival().expect_busy("the longest TTL has not passed").await.map(drop)
    };
    let checked = checked.await;
    // Even after a failure: the store may be somebody's, and this would stay in it for a month.
    checked.and(hold.claim.release().await.map(drop))
}

/// Disturbs the store, and waits until both clients work again.
async fn recover_from(case: &Case<'_>, disturbance: Option<&Hook<()>>) -> Checked {
    case.call_hook(disturbance);
    // A node that may have forgotten its holds has to sit out the longest TTL.
    let limit = PATIENCE * 2 + case.can.max_ttl().min(PATIENCE * 3);
    for (index, client) in case.clients.iter().enumerate() {
        let claim = case.claim().via(client).on(&case.name(index));
        claim.expect_grant_within(limit, "the store is back, and the name is unused").await?;
    }
    Ok(())
}

async fn expect_survival(case: &Case<'_>, disturbance: Option<&Hook<()>>) -> Checked {
    let mut hold = case.claim().hold().await?;
    let released = case.claim().on(&case.name("released")).hold().await?;
    released.release().await?;
    recover_from(case, disturbance).await?;
    let rival = case.rival();
    let attempt = case.eventual_answer(PATIENCE, || rival.client.acquire(rival.request.clone()));
    let refused = matches!(attempt.await?, leasehold_api::backend::Attempt::Busy(_));
    case.ensure(refused, "Busy, because grants are declared to survive", "Granted")?;
    hold.expect_renewal(case.long(), "grants are declared to survive").await?;
    let next = case.rival().on(released.claim.name()).expect_grant_soon("it was released").await?;
    next.expect_fence_above(released.fence)
}

async fn hold_survives_a_restart(case: &Case<'_>) -> Checked {
    expect_survival(case, case.hooks.restart.as_ref()).await
}

async fn hold_survives_a_failover(case: &Case<'_>) -> Checked {
    expect_survival(case, case.hooks.failover.as_ref()).await
}

async fn client_works_again_after_a_restart(case: &Case<'_>) -> Checked {
    case.claim().hold().await?.release().await?;
    recover_from(case, case.hooks.restart.as_ref()).await
}

async fn client_works_again_after_a_failover(case: &Case<'_>) -> Checked {
    case.claim().hold().await?.release().await?;
    recover_from(case, case.hooks.failover.as_ref()).await
}

async fn debug_output_holds_no_secret(case: &Case<'_>) -> Checked {
    let hold = case.claim().hold().await?;
    let waiter = if case.can.fair_queue() { case.claim().place(case.long()) } else { case.claim() };
    let busy = waiter.expect_busy("the lock is held").await?;
    let mut shown = format!("{:?} {busy:?}", case.clients);
    if let Some(admin) = case.clients[0].admin() {
        let seen = (case.answer(admin.inspect(case.name(""))).await?, admin.warnings().await);
        shown += &format!("{seen:?}");
    }
    case.ensure_no_secret(
        "Debug output",
        &shown,
        &[hold.claim.request.owner(), waiter.request.owner()],
    )
}
