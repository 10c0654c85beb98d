//! An axum handler with a lock per account. Ten withdrawals race, and no account is overdrawn.
//!
//! `cargo run --example axum_accounts` uses memory. Set `LEASEHOLD_URL` for another store.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::post;
use leasehold::{ErrorKind, Locks};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Mutex;
use tokio::task::JoinSet;

#[derive(Clone)]
struct App {
    locks: Locks,
    /// Stands for your database. The `quickstart` example adds the check of the fence.
    balances: Arc<Mutex<HashMap<String, u32>>>,
}

/// If the caller hangs up, axum drops this future, and the lock or the place in its queue goes too.
async fn withdraw(State(app): State<App>, Path((id, amount)): Path<(String, u32)>) -> StatusCode {
    let lock = app.locks.lock(format!("account:{id}")).wait(Duration::from_secs(10));
    let work = async move |_lease| {
        let Some(balance) = app.balances.lock().await.get(&id).copied() else {
            return StatusCode::NOT_FOUND;
        };
        let Some(left) = balance.checked_sub(amount) else { return StatusCode::PAYMENT_REQUIRED };
        tokio::time::sleep(Duration::from_millis(10)).await; // a call to a payment service
        app.balances.lock().await.insert(id, left);
        StatusCode::OK
    };
    lock.run(work).await.unwrap_or_else(|error| {
        eprintln!("{error}");
        match error.kind() {
            ErrorKind::Invalid => StatusCode::BAD_REQUEST,
            ErrorKind::Busy => StatusCode::CONFLICT,
            ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            // After `Lost` the work may be half done, so the caller is not invited to retry.
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        }
    })
}

#[tokio::main]
async fn main() -> Result<()> {
    let url = std::env::var("LEASEHOLD_URL").unwrap_or("memory://".into());
    demo(leasehold::connect(&url).await?).await
}

pub(crate) async fn demo(locks: Locks) -> Result<()> {
    let balances = Arc::new(Mutex::new([("alice".into(), 100), ("bob".into(), 100)].into()));
    let app = App { locks: locks.clone(), balances };
    let router = Router::new().route("/accounts/{id}/withdraw/{amount}", post(withdraw));
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    let server = tokio::spawn(axum::serve(listener, router.with_state(app.clone())).into_future());

    let accounts = ["alice", "bob"].repeat(5);
    let requests: JoinSet<_> = accounts.into_iter().map(|id| request(address, id)).collect();
    let statuses = requests.join_all().await.into_iter().collect::<Result<Vec<_>>>()?;
    server.abort();

    let paid = statuses.iter().filter(|status| status.ends_with("200 OK")).count();
    let balances = app.balances.lock().await.clone();
    println!("{paid} of 10 withdrawals were paid, leaving {balances:?}");
    ensure!(paid == 6 && balances.values().all(|&left| left == 10), "an update was lost");
    Ok(locks.close().await?)
}

/// Withdraws 30, and returns the status line.
async fn request(server: SocketAddr, id: &str) -> Result<String> {
    let (mut stream, mut response) = (TcpStream::connect(server).await?, String::new());
    stream
        .write_all(format!("POST /accounts/{id}/withdraw/30 HTTP/1.0\r\n\r\n").as_bytes())
        .await?;
    stream.read_to_string(&mut response).await?;
    let status = response.lines().next().unwrap_or_default();
    println!("{id} withdraws 30: {status}");
    Ok(status.into())
}
