use test_servers::{Certificates, Cluster, Sentinel};

fn exercise_sentinel(group: &Sentinel) {
    let [first, second] = group.nodes() else { panic!("not two nodes") };
    assert_eq!(group.primary(), first);
    group.failover();
    assert_eq!(group.primary(), second);
    assert_eq!(first.try_query::<()>(&["SET", "key", "1"]).unwrap_err().code(), Some("READONLY"));

    second.kill();
    group.wait_healthy();
    assert_eq!(group.primary(), first);
    first.query::<()>(&["SET", "key", "2"]);
    second.restart();
    group.wait_healthy();
    assert_eq!(second.query::<u8>(&["GET", "key"]), 2);
}

#[test]
fn sentinel_fails_over_on_request_and_on_a_crash() {
    let group = Sentinel::start();
    let ports: Vec<_> = group.sentinels().iter().map(|node| node.addr().to_string()).collect();
    assert_eq!(group.url(), format!("redis+sentinel://{}/locks", ports.join(",")));
    exercise_sentinel(&group);
}

#[test]
fn sentinel_works_with_passwords_and_tls() {
    let builder = Sentinel::builder().password("data").sentinel_password("watch");
    exercise_sentinel(&builder.tls(&Certificates::generate()).start());
}

fn exercise_migration(cluster: &Cluster) {
    let slot = cluster.slot_of("{a}");
    let (from, to) = (cluster.primary_of("{a}"), cluster.other_primary("{a}"));
    let redirection =
        |key| from.try_query::<u8>(&["GET", key]).map_err(|e| e.code().unwrap().to_owned());
    from.query::<()>(&["MSET", "{a}1", "1", "{a}2", "2"]);

    cluster.begin_migration(slot, to);
    cluster.move_key("{a}1", to);
    assert_eq!((redirection("{a}1"), redirection("{a}2")), (Err("ASK".into()), Ok(2)));
    cluster.move_keys(slot, to);
    assert_eq!(redirection("{a}2"), Err("ASK".into()));
    cluster.finish_migration(slot, to);
    assert_eq!(redirection("{a}2"), Err("MOVED".into()));
    assert_eq!(to.query::<u8>(&["GET", "{a}2"]), 2);
}

#[test]
fn a_slot_migrates_in_steps() {
    exercise_migration(&Cluster::start());
}

#[test]
fn a_cluster_with_a_password_and_tls_migrates_and_fails_over() {
    let certificates = Certificates::generate();
    let cluster = Cluster::builder().replicas(1).password("secret").tls(&certificates).start();
    exercise_migration(&cluster);

    let (first, second) = (cluster.primary_of("{a}"), cluster.replica_of("{a}"));
    cluster.failover("{a}");
    assert_eq!((cluster.primary_of("{a}"), cluster.replica_of("{a}")), (second, first));

    second.kill();
    cluster.wait_healthy();
    assert_eq!(first.query::<u8>(&["GET", "{a}1"]), 1);
    second.restart();
    cluster.wait_healthy();
    assert_eq!(cluster.replica_of("{a}"), second);
}
