//! What is in the file: old versions' rows must be read, and anyone's scribbles survived.

use leasehold_api::{ErrorKind, LockBackend, Locks};
use rusqlite::types::Value;

use crate::File;
use crate::scenarios::{self, claim, grant, release};

/// Never regenerate a sample. A new format gets a new one.
#[tokio::test]
async fn the_first_format_is_read() {
    let file = File::new();
    std::fs::write(file.path(), include_bytes!("samples/v1.db")).unwrap();
    scenarios::the_first_format_is_read(file.backend().await).await;
}

#[tokio::test]
async fn any_stored_values_give_an_answer_or_a_store_error() {
    let (file, mut random) = (File::new(), fastrand::Rng::with_seed(8));
    let url = file.url("synchronous=normal");
    let store = leasehold_sqlite::SqliteBackend::connect(&url).await.unwrap();
    let (outsider, locks) = (file.sql("PRAGMA synchronous = off"), Locks::new(store.clone()));
    let (mut answered, mut refused) = (0, 0);
    for _ in 0..400 {
        outsider.execute("DELETE FROM leasehold_locks", []).unwrap();
        let (holder, waiter) = (claim("job"), claim("job").with_place(scenarios::LONG));
        grant(&store, &holder).await;
        scenarios::attempt(&store, &waiter).await;

        let columns = ["ticket", "fence", "since", "until", "max_holders", "pid", "label", "owner"];
        let column = random.choice(columns).unwrap();
        let value = match column {
            "label" => Value::Blob((0..8).map(|_| random.u8(..)).collect()),
            "owner" => Value::Text((0..random.usize(..40)).map(|_| random.char(..)).collect()),
            _ => random.choice([i64::MIN, -1, 0, 1, 1 << 32, i64::MAX]).unwrap().into(),
        };
        let update = format!("UPDATE leasehold_locks SET {column} = ?1 WHERE ticket = ?2");
        outsider.execute(&update, (value, random.i64(0..=1))).unwrap();

        let errors = [
            locks.list("").all().await.err(),
            store.acquire(claim("job").with_place(scenarios::LONG)).await.err(),
            store.release(release(&holder)).await.err(),
            store.acquire(waiter).await.err(),
        ];
        for error in errors {
            assert!(error.as_ref().is_none_or(|e| e.kind() == ErrorKind::Store), "{error:?}");
            *if error.is_some() { &mut refused } else { &mut answered } += 1;
        }
    }
    assert!(answered > 100 && refused > 100, "{answered} answered, {refused} refused");
}
