use std::process::Command;

use test_servers::{Certificates, PgBouncer, Postgres};

use crate::{assert_silent, wait_until_closed};

/// Connects over TCP, from the server's own `psql`.
fn can_connect(postgres: &Postgres, url: &str) -> bool {
    let bin = postgres.psql("SELECT setting FROM pg_config WHERE name = 'BINDIR'");
    let psql =
        Command::new(format!("{bin}/psql")).env_clear().args([url, "-wXc", "SELECT"]).output();
    psql.unwrap().status.success()
}

#[test]
fn commits_survive_a_crash_and_a_frozen_server_goes_on_drop() {
    let postgres = Postgres::builder().setting("work_mem", "7MB").start();
    postgres.psql("CREATE TABLE kept AS SELECT 'é' a, 2 b; CREATE UNLOGGED TABLE lost AS SELECT 1");
    postgres.freeze();
    assert_silent(postgres.addr());
    postgres.thaw();
    assert!(can_connect(&postgres, &postgres.url()));

    postgres.restart();
    assert_eq!(postgres.psql("TABLE kept"), "é|2");
    assert_eq!(postgres.psql("TABLE lost"), "", "only a crash empties an unlogged table");
    assert_eq!(postgres.psql("SHOW work_mem"), "7MB");

    let (addr, dir) = (postgres.addr(), postgres.dir().to_owned());
    postgres.freeze();
    drop(postgres);
    assert!(!dir.exists());
    wait_until_closed(addr);
}

#[test]
fn the_password_is_checked_over_tls_and_through_pgbouncer() {
    let certificates = Certificates::generate();
    let postgres = Postgres::builder().password("right \"@").tls(&certificates).start();
    let bouncer = PgBouncer::start(&postgres);
    let ca = certificates.ca();
    let verified = format!("{}?sslmode=verify-full&sslrootcert={}", postgres.url(), ca.display());
    for url in [verified, bouncer.url()] {
        assert!(can_connect(&postgres, &url));
        assert!(!can_connect(&postgres, &url.replace("right", "wrong")));
    }
}

#[test]
fn pgbouncer_needs_no_password_if_the_server_needs_none() {
    let postgres = Postgres::start();
    assert!(can_connect(&postgres, &PgBouncer::start(&postgres).url()));
}
