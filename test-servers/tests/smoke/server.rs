use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs, thread};

use redis::{Client, ClientTlsConfig, RedisResult, TlsCertificates};
use test_servers::{Certificates, Redis, wait_until};

use crate::{assert_silent, wait_until_closed};

fn get(redis: &Redis) -> Option<String> {
    redis.query(&["GET", "key"])
}

fn ping(client: RedisResult<Client>) -> RedisResult<String> {
    redis::cmd("PING").query(&mut client?.get_connection()?)
}

#[test]
fn a_restart_keeps_what_is_on_disk() {
    let redis = Redis::start();
    redis.query::<()>(&["SET", "key", "old"]);
    redis.query::<()>(&["SAVE"]);
    redis.query::<()>(&["SET", "key", "new"]);
    redis.restart();
    assert_eq!(get(&redis).unwrap(), "old");
    redis.restart_empty();
    assert_eq!(get(&redis), None);

    let redis = Redis::builder().durable().start();
    redis.query::<()>(&["SET", "key", "new"]);
    redis.restart();
    assert_eq!(get(&redis).unwrap(), "new");
    redis.restart_empty();
    assert_eq!(get(&redis), None);
}

#[tokio::test]
async fn a_server_outlives_its_thread_and_goes_on_drop_even_if_frozen() {
    let redis = thread::spawn(Redis::start).join().unwrap();
    redis.freeze();
    assert_silent(redis.addr());
    redis.thaw();
    assert_eq!(get(&redis), None);

    let pid = redis.pid();
    redis.restart();
    assert_ne!(redis.pid(), pid);
    let (addr, dir) = (redis.addr(), redis.dir().to_owned());
    redis.freeze();
    drop(redis);
    assert!(!dir.exists());
    wait_until_closed(addr);
}

#[test]
fn a_server_goes_when_the_test_process_is_killed() {
    const VICTIM: &str = "LEASEHOLD_TEST_VICTIM";
    if env::var_os(VICTIM).is_some() {
        let redis = Redis::start();
        redis.freeze();
        eprintln!("{} {}", redis.addr(), redis.dir().display());
        std::io::stdin().read_line(&mut String::new()).unwrap();
        return;
    }
    let mut victim = Command::new(env::current_exe().unwrap())
        .args(["--nocapture", "a_server_goes_when_the_test_process_is_killed"])
        .env(VICTIM, "1")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let line = BufReader::new(victim.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    let (addr, dir) = line.split_once(' ').unwrap();
    assert_silent(addr.parse().unwrap());

    victim.kill().unwrap();
    victim.wait().unwrap();
    wait_until_closed(addr.parse().unwrap());
    wait_until("the folder is gone", || !Path::new(dir).exists());
}

#[test]
fn settings_and_addresses_apply() {
    let redis = Redis::builder()
        .arg("--maxmemory-policy", "allkeys-lru")
        .password("p@ss \"wörd'#")
        .unix_socket()
        .ipv6()
        .start();
    assert!(redis.query::<String>(&["INFO", "memory"]).contains("allkeys-lru"));
    assert!(redis.addr().is_ipv6());
    ping(Client::open(redis.url())).unwrap();
    let refusal = ping(Client::open(format!("unix://{}", redis.socket_path().display())));
    assert_eq!(refusal.unwrap_err().code(), Some("NOAUTH"));

    redis.query::<()>(&["ACL", "SETUSER", "default", "off"]);
    assert_eq!(get(&redis), None);
}

#[test]
#[should_panic(expected = "no-such-setting")]
fn a_bad_setting_is_named() {
    Redis::builder().arg("--no-such-setting", "1").start();
}

#[test]
fn tls_checks_both_certificates() {
    let (ours, theirs) = (Certificates::generate(), Certificates::generate());
    let redis = Redis::builder().tls(&ours).require_client_cert().start();
    let connect = |trusted: &Certificates, own: &Certificates| {
        let client_tls = Some(ClientTlsConfig {
            client_cert: fs::read(own.client_cert()).unwrap(),
            client_key: fs::read(own.client_key()).unwrap(),
        });
        let root_cert = Some(fs::read(trusted.ca()).unwrap());
        ping(Client::build_with_tls(redis.url(), TlsCertificates { client_tls, root_cert }))
    };
    connect(&ours, &ours).unwrap();
    connect(&theirs, &ours).unwrap_err();
    connect(&ours, &theirs).unwrap_err();
}

#[test]
fn a_replica_starts_in_sync() {
    let primary = Redis::builder().password("secret").start();
    primary.query::<()>(&["SET", "key", "value"]);
    assert_eq!(get(&Redis::replica_of(&primary)).unwrap(), "value");
}

#[cfg(feature = "containers")]
#[test]
fn a_container_can_be_paused_and_cut_off() {
    let redis = Redis::builder().container().start();
    redis.query::<()>(&["SET", "key", "value"]);
    redis.freeze();
    assert_silent(redis.addr());
    redis.thaw();

    let mut connection = redis.connection();
    connection.set_read_timeout(Some(std::time::Duration::from_millis(300))).unwrap();
    redis.disconnect();
    redis::cmd("PING").exec(&mut connection).unwrap_err();
    ping(Client::open(redis.url())).unwrap_err();
    redis.reconnect();
    assert_eq!(get(&redis).unwrap(), "value");

    redis.disconnect();
    redis.restart();
    assert_eq!(get(&redis), None);
}
