//! Runs the fencing example on a real PostgreSQL. The example checks its own results.

#[expect(dead_code, reason = "its `main` only reads the URL, which here is the test's")]
#[path = "../postgres_fence.rs"]
mod postgres_fence;

#[tokio::test]
async fn a_stale_holders_write_is_refused() -> anyhow::Result<()> {
    let server = test_servers::Postgres::start();
    postgres_fence::demo(&server.url()).await
}
