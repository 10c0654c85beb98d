//! Readers and semaphores.

use leasehold_api::Mode::{Counted, Shared};
use leasehold_api::limits::MAX_HOLDERS;

use crate::case::{Case, Checked, cases};

cases! {
    "SHR-1" readers_hold_together_with_their_own_fences [Shared];
    "SHR-1" semaphore_admits_up_to_its_limit [Counted];
    "SHR-1" released_share_can_be_taken_again [Counted];
    "SHR-1" widest_semaphore_works [Counted];
    "SHR-1" readers_and_semaphore_holders_mix [Shared, Counted];
    "ACQ-1" reader_keeps_a_writer_out [Shared];
    "ACQ-1" writer_keeps_a_reader_out [Shared];
    "ACQ-1" full_semaphore_is_busy [Counted];
    "ACQ-1" writer_and_semaphore_exclude_each_other [Counted];
    "ACQ-1" strictest_limit_binds_for_as_long_as_it_holds [Counted];
    "ACQ-3" repeat_takes_no_second_share [Counted];
}

async fn readers_hold_together_with_their_own_fences(case: &Case<'_>) -> Checked {
    let (mut readers, mut last) = (Vec::new(), 0);
    for index in 0..12 {
        let claim = case.claim().via(&case.clients[index % 2]).mode(Shared);
        let reader = claim.expect_grant("only readers hold the lock").await?;
        reader.expect_fence_above(std::mem::replace(&mut last, reader.fence))?;
        readers.push(reader);
    }
    for mut reader in readers {
        reader.expect_renewal(case.long(), "each reader has its own hold").await?;
    }
    Ok(())
}

async fn semaphore_admits_up_to_its_limit(case: &Case<'_>) -> Checked {
    let mut last = 0;
    for index in 0..5 {
        let claim = case.claim().via(&case.clients[index % 2]).mode(Counted(5));
        let hold = claim.expect_grant("fewer than five hold the lock").await?;
        hold.expect_fence_above(std::mem::replace(&mut last, hold.fence))?;
    }
    Ok(())
}

async fn released_share_can_be_taken_again(case: &Case<'_>) -> Checked {
    let mut oldest = case.claim().mode(Counted(2)).hold().await?;
    for _ in 0..4 {
        let next = case.rival().mode(Counted(2)).expect_grant("one share is free").await?;
        std::mem::replace(&mut oldest, next).release().await?;
    }
    Ok(())
}

async fn widest_semaphore_works(case: &Case<'_>) -> Checked {
    for _ in 0..20 {
        case.claim()
            .mode(Counted(MAX_HOLDERS))
            .expect_grant("thousands of shares are free")
            .await?;
    }
    Ok(())
}

async fn readers_and_semaphore_holders_mix(case: &Case<'_>) -> Checked {
    case.claim().mode(Shared).hold().await?;
    case.rival().mode(Counted(3)).expect_grant("it is the second of three").await?;
    case.claim().mode(Shared).expect_grant("it is the third of three").await?;
    case.rival().mode(Shared).expect_busy("a holder tolerates only three").await.map(drop)
}

async fn reader_keeps_a_writer_out(case: &Case<'_>) -> Checked {
    case.claim().mode(Shared).hold().await?.expect_live("a reader holds the lock").await
}

async fn writer_keeps_a_reader_out(case: &Case<'_>) -> Checked {
    case.claim().hold().await?;
    case.rival().mode(Shared).expect_busy("a writer holds the lock").await.map(drop)
}

async fn full_semaphore_is_busy(case: &Case<'_>) -> Checked {
    for _ in 0..3 {
        case.claim().mode(Counted(3)).hold().await?;
    }
    case.rival().mode(Counted(3)).expect_busy("all three shares are held").await.map(drop)
}

async fn writer_and_semaphore_exclude_each_other(case: &Case<'_>) -> Checked {
    let mut share = case.claim().mode(Counted(3)).hold().await?;
    share.expect_live("one share is held").await?;
    share.release().await?;
    case.claim().hold().await?;
    case.rival().mode(Counted(3)).expect_busy("a writer holds the lock").await.map(drop)
}

async fn strictest_limit_binds_for_as_long_as_it_holds(case: &Case<'_>) -> Checked {
    case.claim().mode(Counted(5)).hold().await?;
    let strict = case.claim().mode(Counted(2)).hold().await?;
    case.rival().mode(Counted(5)).expect_busy("a holder tolerates only two").await?;
    strict.release().await?;
    for _ in 0..2 {
        case.rival().mode(Counted(5)).hold().await?;
    }
    case.rival().mode(Counted(3)).expect_busy("it would be a fourth holder").await.map(drop)
}

async fn repeat_takes_no_second_share(case: &Case<'_>) -> Checked {
    let first = case.claim().mode(Counted(2)).hold().await?;
    first.claim.expect_grant("the owner holds a share").await?;
    case.rival().mode(Counted(2)).expect_grant("the repeat took no second share").await?;
    let again = first.claim.expect_grant("the owner holds a share of the full semaphore").await?;
    case.ensure_eq("the repeated fence", first.fence, again.fence)
}
