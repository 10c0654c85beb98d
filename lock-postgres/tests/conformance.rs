//! The conformance kit, run on PostgreSQL directly and through PgBouncer.

use std::process::ExitCode;

use leasehold_postgres::PostgresBackend;
use leasehold_testkit::{Suite, Suites};
use test_servers::{PgBouncer, Postgres};

const PASSWORD: &str = "correct-horse-battery";

fn main() -> ExitCode {
    let server = || Postgres::builder().setting("max_connections", "400");
    let rows = |server: &Postgres| {
        server.psql("SELECT count(*) FROM leasehold_locks").parse().expect("a count")
    };
    // Each of these defaults would break a client that relied on it.
    let hostile = move || {
        server()
            .password(PASSWORD)
            .setting("fsync", "on")
            .setting("synchronous_commit", "off")
            .setting("default_transaction_isolation", "serializable")
            .setting("default_transaction_read_only", "on")
            .setting("standard_conforming_strings", "off")
            .setting("bytea_output", "escape")
            .setting("timezone", "Pacific/Chatham")
            .start()
    };
    let direct = Suite::new("postgres", hostile, async |server| {
        PostgresBackend::connect(&server.url()).await
    })
    .with_proxy(Postgres::addr, async |server, proxy| {
        PostgresBackend::connect(&server.url_via(proxy)).await
    })
    .with_restart(Postgres::restart)
    .with_footprint(rows)
    .with_secret(PASSWORD);

    let pooled = move || {
        let server = server().start();
        (PgBouncer::start(&server), server)
    };
    let pooled = Suite::new("pgbouncer", pooled, async |(pooler, _)| {
        PostgresBackend::connect(&pooler.url()).await
    });
    Suites::new().with(direct).with(pooled).run()
}
