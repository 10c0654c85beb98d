//! Each way of failing to connect shows at once, with its own kind and without the password.

use leasehold_api::{ErrorKind, Locks};
use leasehold_postgres::{PostgresBackend, PostgresBuilder};
use test_servers::{Certificates, PgBouncer, Postgres};

use crate::scenarios::{PATIENCE, claim, grant};
use crate::{backend, refusal};

#[tokio::test]
async fn a_wrong_password_a_wrong_database_and_an_outage_differ() {
    let server = Postgres::builder().password("secret/@ 'one'").start();
    let pooler = PgBouncer::start(&server);
    let check = async |url: String, kind| {
        // SCRAM is slow in an unoptimized build.
        let patience = if kind == ErrorKind::Unavailable { "" } else { "&connect_timeout=60" };
        let url = format!("{url}{}{patience}", if url.contains('?') { "" } else { "?" });
        let error = refusal(&url).await;
        assert_eq!(error.kind(), kind, "{error}");
        assert!(!format!("{error} {error:?}").contains("secret"), "{error:?}");
    };
    for address in [server.addr(), pooler.addr()] {
        check(format!("postgres://postgres:secret-two@{address}/postgres"), ErrorKind::Denied)
            .await;
    }
    let bare = format!("postgres://postgres@{}/postgres", server.addr());
    check(bare.clone(), ErrorKind::Denied).await;
    check(format!("{}?dbname=missing", server.url()), ErrorKind::Invalid).await;
    check(format!("{}?sslmode=require", server.url()), ErrorKind::Denied).await;
    check(format!("{}?pool_size=0", server.url()), ErrorKind::Invalid).await;

    let builder = PostgresBuilder::from_url(&bare).password("secret/@ 'one'");
    let store = builder.clone().connect_timeout(PATIENCE).connect().await.unwrap();
    assert!(!format!("{builder:?} {store:?}").contains("secret"));

    server.freeze();
    check(format!("{}?connect_timeout=200ms", server.url()), ErrorKind::Unavailable).await;
    server.thaw();
    server.kill();
    check(server.url(), ErrorKind::Unavailable).await;
}

#[tokio::test]
async fn each_sslmode_checks_what_libpq_checks() {
    let (ours, theirs) = (Certificates::generate(), Certificates::generate());
    let server = Postgres::builder().tls(&ours).require_tls().start();
    let [ours, theirs] = [&ours, &theirs].map(|set| format!("sslrootcert={}", set.ca().display()));
    // The address is the server's own, and the name is only compared with the certificate.
    let alias = "host=other.invalid&hostaddr=127.0.0.1";
    for options in [
        String::new(),
        "sslmode=require".into(),
        format!("sslmode=verify-ca&{ours}&{alias}"),
        format!("sslmode=verify-full&{ours}"),
    ] {
        backend(&server, &options).await;
    }
    for (options, kind) in [
        ("sslmode=disable".into(), ErrorKind::Denied),
        (format!("sslmode=require&{theirs}"), ErrorKind::Denied),
        (format!("sslmode=verify-ca&{theirs}"), ErrorKind::Denied),
        (format!("sslmode=verify-full&{theirs}"), ErrorKind::Denied),
        (format!("sslmode=verify-full&{ours}&{alias}"), ErrorKind::Denied),
        (format!("sslmode=verify-full&{ours}.missing"), ErrorKind::Invalid),
    ] {
        let error = refusal(&format!("{}?{options}", server.url())).await;
        assert_eq!(error.kind(), kind, "{options}: {error}");
    }
}

#[tokio::test]
async fn a_client_certificate_is_presented() {
    let set = Certificates::generate();
    let server = Postgres::builder().tls(&set).require_client_cert().start();
    assert_eq!(refusal(&server.url()).await.kind(), ErrorKind::Denied);
    let (certificate, key) = (set.client_cert(), set.client_key());
    backend(&server, &format!("sslcert={}&sslkey={}", certificate.display(), key.display())).await;
}

#[tokio::test]
async fn a_unix_socket_works_and_a_list_of_hosts_finds_the_primary() {
    let (server, read_only) = (Postgres::start(), Postgres::start());
    read_only.psql("ALTER SYSTEM SET default_transaction_read_only = on");
    read_only.restart();

    let socket = format!("postgres://postgres@:{}?host={}", server.port(), server.dir().display());
    let list = format!("postgres://postgres@{},{}", read_only.addr(), server.addr());
    for (name, url) in [("socket", socket), ("list", list)] {
        grant(&PostgresBackend::connect(&url).await.unwrap(), &claim(name)).await;
    }
    assert_eq!(crate::rows(&server), 2);
}

#[tokio::test]
async fn unsafe_settings_are_declared_and_warned_of() {
    let server = Postgres::builder().setting("fsync", "on").start();
    let locks = Locks::new(backend(&server, "").await);
    assert!(locks.capabilities().survives_restart() && !locks.capabilities().survives_failover());
    assert_eq!(locks.warnings().await.unwrap(), [""; 0]);

    server.psql(
        "ALTER TABLE leasehold_locks SET UNLOGGED; ALTER SEQUENCE leasehold_locks_fence CACHE 9",
    );
    let warnings = locks.warnings().await.unwrap();
    assert!(warnings[0].contains("UNLOGGED") && warnings[1].contains("cache"), "{warnings:?}");
    assert!(!Locks::new(backend(&server, "").await).capabilities().survives_restart());

    let careless = Postgres::builder().setting("fsync", "off").setting("autovacuum", "off").start();
    let locks = Locks::new(backend(&careless, "").await);
    let warnings = locks.warnings().await.unwrap();
    assert!(warnings[0].contains("fsync") && warnings[1].contains("autovacuum"), "{warnings:?}");
    assert!(!locks.capabilities().survives_restart());
}

#[tokio::test]
async fn the_builder_keeps_a_urls_mistake_until_it_is_used() {
    let builder = PostgresBuilder::from_url("postgres://127.0.0.1?tabel=x").pool_size(2);
    for error in [builder.schema_sql().unwrap_err(), builder.connect().await.unwrap_err()] {
        assert!(error.to_string().contains("\"tabel\""), "{error}");
    }
}
