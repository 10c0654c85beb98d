//! Each fault and assertion of the fake, seen through the real client.

use std::time::Duration;

use leasehold_api::{Capabilities, ErrorKind};
use leasehold_memory::{Answer, FakeBackend, Operation};
use tokio::time::{Instant, sleep};

const SECOND: Duration = Duration::from_secs(1);

fn answers(fake: &FakeBackend) -> Vec<Answer> {
    fake.calls().iter().map(|call| call.answer()).collect()
}

async fn panic_of(test: impl Future<Output = ()> + Send + 'static) -> String {
    let panic = tokio::spawn(test).await.expect_err("it should have panicked").into_panic();
    *panic.downcast().expect("a message")
}

#[tokio::test(start_paused = true)]
async fn someone_else_holds_until_expired_or_for_a_time() {
    let (fake, start) = (FakeBackend::new(), Instant::now());
    let (lock, theirs) = (fake.locks().lock("job"), fake.hold("job"));
    assert!(lock.try_acquire().await.unwrap().is_none());
    fake.expire("job");
    fake.hold_for("job", SECOND * 90);
    assert!(lock.acquire().await.unwrap().fence() > theirs);
    assert_eq!(start.elapsed(), SECOND * 90);
}

#[tokio::test(start_paused = true)]
async fn an_expired_lease_is_lost_at_its_next_renewal() {
    let (fake, start) = (FakeBackend::new(), Instant::now());
    let guard = fake.locks().lock("job").acquire().await.unwrap();
    fake.expire("job");
    fake.assert_free("job").await;
    assert!(guard.check().is_ok());
    guard.lost().await;
    assert_eq!(start.elapsed(), SECOND * 10);
}

#[tokio::test(start_paused = true)]
async fn a_thief_goes_ahead_of_waiters_who_keep_their_order() {
    let fake = FakeBackend::new();
    let lock = fake.locks().lock("job");
    let guard = lock.acquire().await.unwrap();
    let waiters: Vec<_> =
        (0..5).map(|_| tokio::spawn(lock.run(async |lease| lease.fence()))).collect();
    sleep(SECOND).await;
    let mut last = fake.steal("job");
    assert!(last > guard.fence());
    assert_eq!(fake.locks().inspect("job").await.unwrap().waiting(), 5);
    guard.lost().await;
    assert!(waiters.iter().all(|waiter| !waiter.is_finished()));

    fake.expire("job");
    for waiter in waiters {
        let fence = waiter.await.unwrap().unwrap();
        assert!(fence > std::mem::replace(&mut last, fence));
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_fails_at_once_and_a_hang_at_the_time_limit() {
    let (fake, start) = (FakeBackend::new(), Instant::now());
    let lock = fake.locks().lock("job");
    fake.start_outage();
    assert_eq!(lock.try_acquire().await.unwrap_err().kind(), ErrorKind::Unavailable);
    assert_eq!(fake.locks().inspect("job").await.unwrap_err().kind(), ErrorKind::Unavailable);
    assert_eq!(start.elapsed(), Duration::ZERO);
    fake.end_outage();

    fake.hang();
    assert_eq!(lock.try_acquire().await.unwrap_err().kind(), ErrorKind::Unavailable);
    assert_eq!(start.elapsed(), SECOND * 2);
    let held_up = tokio::spawn(lock.try_acquire());
    sleep(SECOND).await;
    fake.resume();
    assert!(held_up.await.unwrap().unwrap().is_some());
    fake.assert_nothing_leaked().await;
}

#[tokio::test(start_paused = true)]
async fn latency_is_the_whole_round_trip() {
    let (fake, start) = (FakeBackend::new(), Instant::now());
    fake.set_latency(Duration::from_millis(75));
    let guard = fake.locks().lock("job").acquire().await.unwrap();
    assert_eq!(start.elapsed(), Duration::from_millis(75));
    drop(guard);
    fake.assert_free("job").await;
}

#[tokio::test(start_paused = true)]
async fn a_failure_is_spent_on_one_call_of_its_kind() {
    let fake = FakeBackend::new();
    let lock = fake.locks().lock("job");
    fake.fail_next(Operation::Release);
    fake.fail_next_with(Operation::Renew, ErrorKind::Denied);
    fake.fail_next(Operation::Acquire);
    let guard = lock.acquire().await.unwrap();
    guard.renew(SECOND).await.unwrap_err();
    guard.renew(SECOND).await.unwrap();
    guard.release().await.unwrap();
    let (down, denied) =
        (Answer::Failed(ErrorKind::Unavailable), Answer::Failed(ErrorKind::Denied));
    assert_eq!(
        answers(&fake),
        [down, Answer::Granted(1), denied, Answer::Done, down, Answer::Done]
    );
}

#[tokio::test(start_paused = true)]
async fn a_call_whose_reply_is_lost_takes_effect() {
    let fake = FakeBackend::new();
    fake.lose_next_reply(Operation::Acquire);
    let acquire = tokio::spawn(fake.locks().lock("job").acquire());
    fake.assert_held("job").await;
    let _guard = acquire.await.unwrap().unwrap();
    assert_eq!(answers(&fake), [Answer::NoReply, Answer::Granted(1)]);
}

#[tokio::test(start_paused = true)]
async fn only_the_client_that_is_cut_off_suffers() {
    let first = FakeBackend::new();
    let second = first.new_client();
    let ours = first.locks().lock("ours").acquire().await.unwrap();
    let theirs = second.locks().lock("theirs").acquire().await.unwrap();
    second.cut_off();
    theirs.lost().await;
    assert!(ours.check().is_ok());
    second.reconnect();
    second.locks().inspect("ours").await.unwrap();
    let last = first.calls().pop().unwrap();
    assert_eq!((last.client(), last.operation(), last.name()), (1, Operation::Inspect, "ours"));
}

#[tokio::test(start_paused = true)]
async fn it_can_stand_in_for_a_weaker_store() {
    let fake = FakeBackend::new().with_capabilities(Capabilities::default());
    let refused = fake.new_client().locks().lock("config").shared().acquire().await;
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::Unsupported);
}

#[tokio::test(start_paused = true)]
async fn a_failed_assertion_shows_the_holders_the_calls_and_the_line() {
    let message = panic_of(async {
        let fake = FakeBackend::new();
        let _kept = fake.locks().lock("job").label("nightly").acquire().await;
        fake.assert_nothing_leaked().await;
    })
    .await;
    let holder = r#"held by "nightly": exclusive, fence 1"#;
    for part in ["leaked", file!(), holder, r#"0.000s client 0: Acquire "job" -> Granted(1)"#] {
        assert!(message.contains(part), "{part:?} is missing from: {message}");
    }
}

#[tokio::test(start_paused = true)]
async fn someone_elses_hold_is_not_ours_nor_a_leak_nor_free() {
    let fake = FakeBackend::new();
    fake.hold("job");
    fake.assert_nothing_leaked().await;
    let (a, b) = (fake.clone(), fake.clone());
    assert!(panic_of(async move { a.assert_held("job").await }).await.contains("someone else"));
    assert!(panic_of(async move { b.assert_free("job").await }).await.contains("is not free"));

    let _waiter = tokio::spawn(fake.locks().lock("job").acquire());
    assert!(
        panic_of(async move { fake.assert_nothing_leaked().await }).await.contains("1 waiting")
    );
}

#[tokio::test(start_paused = true)]
async fn a_fault_that_cannot_happen_fails_the_test() {
    assert!(panic_of(async { FakeBackend::new().expire("typo") }).await.contains("nobody holds"));
    assert!(
        panic_of(async { _ = FakeBackend::new().steal("typo") }).await.contains("nobody holds")
    );
    assert!(panic_of(async { _ = FakeBackend::new().hold("") }).await.contains("cannot be empty"));
    let fake = FakeBackend::new();
    fake.hold("job");
    assert!(panic_of(async move { _ = fake.hold("job") }).await.contains("use `steal`"));
}

#[test]
fn a_scene_plays_the_same_on_every_run() {
    #[tokio::main(flavor = "current_thread", start_paused = true)]
    async fn play() -> Vec<String> {
        let fake = FakeBackend::new();
        fake.set_latency(Duration::from_millis(7));
        let mut workers = tokio::task::JoinSet::new();
        for number in 0..12 {
            let lock = fake.new_client().locks().lock("job").ttl(SECOND * 3);
            let lock = if number % 3 == 0 { lock } else { lock.shared() };
            workers.spawn(lock.run(async |_| sleep(SECOND * 4).await));
        }
        sleep(SECOND * 2).await;
        fake.steal("job");
        fake.start_outage();
        sleep(SECOND * 7).await;
        fake.end_outage();
        fake.expire("job");
        workers.join_all().await;
        fake.assert_nothing_leaked().await;
        fake.calls().iter().map(ToString::to_string).collect()
    }
    let first = play();
    assert!(first.len() > 100);
    (0..10).for_each(|_| assert_eq!(play(), first));
}
