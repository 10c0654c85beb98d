//! `inspect`, `list` and `revoke`.

use leasehold_api::{ErrorKind, LockInfo};
use leasehold_memory::Operation;
use tokio::time::sleep;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn inspect_shows_the_holder_and_counts_the_waiters() {
    let (_, locks, _) = setup();
    assert!(locks.inspect("job").await.unwrap().is_idle());
    let guard = locks.lock("job").label("nightly").acquire().await.unwrap();
    let _waiter = tokio::spawn(locks.lock("job").acquire());
    sleep(secs(14)).await;
    let info = locks.inspect("job").await.unwrap();
    let [holder] = info.holders() else { panic!("{info:?}") };
    assert_eq!((info.name(), info.waiting(), holder.label()), ("job", 1, Some("nightly")));
    assert_eq!((holder.fence(), holder.pid()), (Some(guard.fence()), Some(std::process::id())));
    assert_eq!((holder.age(), holder.remaining()), (Some(secs(14)), Some(secs(26))));
    assert!(holder.host().is_some_and(|host| !host.is_empty()));
}

#[tokio::test(start_paused = true)]
async fn a_listing_is_paged_and_its_prefix_is_text() {
    let (fake, locks, _) = setup();
    for name in ["a*3", "ab", "a*1", "a*2", "b"] {
        fake.hold(name);
    }
    let names = |locks: &[LockInfo]| locks.iter().map(LockInfo::name).collect::<Vec<_>>().join(" ");
    let listing = locks.list("a*").page_size(2);
    assert_eq!(names(&listing.all().await.unwrap()), "a*1 a*2 a*3");
    let first = listing.page().await.unwrap();
    let last = listing.after(first.next_cursor().unwrap()).page().await.unwrap();
    assert_eq!([names(first.locks()), names(last.locks())], ["a*1 a*2", "a*3"]);
    assert_eq!(last.next_cursor(), None);
    assert_eq!(locks.list("").all().await.unwrap().len(), 5);
}

#[tokio::test(start_paused = true)]
async fn revoke_ends_one_grant_and_force_revoke_all_and_the_queue_moves() {
    let (_, locks, start) = setup();
    let read = locks.lock("job").shared();
    let (first, second) = (read.acquire().await.unwrap(), read.acquire().await.unwrap());
    let writer = tokio::spawn(locks.lock("job").acquire());
    assert!(locks.revoke("job", first.fence()).await.unwrap());
    assert!(!locks.revoke("job", first.fence()).await.unwrap());
    sleep(ms(10_500)).await;
    assert!(first.check().is_err() && second.check().is_ok());

    assert!(locks.force_revoke("job").await.unwrap());
    assert!(writer.await.unwrap().unwrap().fence() > second.fence());
    assert_eq!(start.elapsed(), ms(10_500));
    assert!(!locks.force_revoke("another").await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn admin_calls_have_a_time_limit_and_say_what_they_left() {
    let (fake, locks, start) = setup();
    fake.hold("job");
    fake.lose_next_reply(Operation::Revoke);
    let words = ["revoking \"job\"", "may have taken effect"];
    assert_fails(locks.force_revoke("job").await, ErrorKind::Unavailable, &words);
    fake.hang();
    assert_fails(locks.list("j").all().await, ErrorKind::Unavailable, &["listing \"j\""]);
    assert_eq!(start.elapsed(), secs(4));
}
