//! URLs as people type them.

use leasehold_api::ErrorKind;
use leasehold_redis::{Cas, RedisBackend, RedisBuilder, SCHEMES};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use test_servers::{Cluster, Redis};

use crate::support::*;

fn reading(builder: RedisBuilder) -> String {
    format!("{builder:?}")
}

#[test]
fn a_url_means_what_the_builder_does() {
    let server = || RedisBuilder::server("cache:6379");
    let pairs = [
        ("redis://cache", server()),
        (" REDIS://Cache:6379/\r\n", server()),
        ("valkey://cache/?", server()),
        ("redis://cache/2?prefix=&cas=WATCH&", server().db(2).prefix("").cas(Cas::Watch)),
        ("redis://cache?prefix=a%26b+c&db=3", server().prefix("a&b+c").db(3)),
        (
            "rediss://cache?reply_timeout=1s500ms&pool_size=2",
            server().tls().reply_timeout(ms(1500)).pool_size(2),
        ),
        ("valkeys://cache?tls_key=k&tls_cert=c&tls_ca=a", server().tls_ca("a").tls_cert("c", "k")),
        ("redis://[0:0::1]", RedisBuilder::server("[::1]:6379")),
        ("redis+unix:///run/my%20redis.sock?db=1", RedisBuilder::unix("/run/my redis.sock").db(1)),
        ("redis+sentinel://a, b:1/s/4", RedisBuilder::sentinel(["a:26379", "b:1"], "s").db(4)),
        ("rediss+cluster://a,b?replicas=1", RedisBuilder::cluster(["a", "b"]).tls().replicas(1)),
        (
            "redlock://a,b,c?max_ttl=5&restart_guard=off",
            RedisBuilder::redlock(["a", "b", "c"]).max_ttl(ms(5000)).restart_guard(false),
        ),
    ];
    for (url, builder) in pairs {
        assert_eq!(reading(RedisBuilder::from_url(url)), reading(builder), "{url}");
    }
}

#[tokio::test]
async fn a_bad_url_names_the_cause_and_hides_the_password() {
    // Each is refused before any connection. The `.invalid` domain never resolves.
    let cases = [
        ("h.invalid:6379", "scheme is none of redis, "),
        ("redis://:hunter2@", "host is missing"),
        ("redis://user:hunter2", "port is not a number"),
        ("redis://hunter2@h.invalid", "USER:PASSWORD@"),
        ("redis://u:12#hunter2@h.invalid", "%23"),
        ("redis://u:12/hunter2@h.invalid", "%2F"),
        ("redis://u:12?hunter2@h.invalid", "%3F"),
        ("redis://:hunter2%ff@h.invalid", "%25"),
        ("redis://h.invalid:0", "port"),
        ("redis://::1", "brackets"),
        ("redis://a.invalid,b.invalid", "redis+cluster://"),
        ("redis://h.invalid/zero", "database must be"),
        ("redis://h.invalid/1?db=2", "given twice"),
        ("redis://:hunter2@h.invalid?prefx=a", "\"prefx\" is none of prefix, cas"),
        ("redis://h.invalid?pass=a&hunter2=b", "NAME=VALUE"),
        ("redis://h.invalid?cas=multi", "lua or watch"),
        ("redis://h.invalid?reply_timeout=1.5", "unit"),
        ("redis://h.invalid?reply_timeout=0s", "1ms to 10m"),
        ("redis://h.invalid?pool_size=0", "1 to 1024"),
        ("redis://h.invalid?prefix=%0a", "control"),
        ("redis://h.invalid?max_ttl=1s", "only for Redlock"),
        ("redis://h.invalid?sentinel_password=hunter2", "only for Sentinel"),
        ("redis://h.invalid?tls_ca=ca.pem", "rediss://"),
        ("rediss://h.invalid?tls_cert=c.pem", "go together"),
        ("rediss://h.invalid?tls_ca=no-such-file.pem", "cannot read \"no-such-file.pem\""),
        ("rediss://h.invalid?tls_ca=Cargo.toml", "no certificate"),
        ("redis+unix://run/redis.sock", "three slashes"),
        ("redis+sentinel://h.invalid", "service is missing"),
        ("redis+cluster://h.invalid/1", "database 0"),
        ("redis+cluster://h.invalid?prefix=a{", "must open a tag"),
        ("redlock://a.invalid,b.invalid", "at least three"),
        ("redlock://a.invalid,b.invalid,A.invalid:6379", "named twice"),
        ("redlock://a.invalid,b.invalid,c.invalid?cas=watch", "cas=lua"),
        ("redlock://a.invalid,b.invalid,c.invalid?replicas=1", "replicas"),
    ];
    for (url, cause) in cases {
        let message = fails(RedisBackend::connect(url).await, ErrorKind::Invalid, cause);
        assert!(!message.contains("hunter2"), "{message}");
    }
}

#[tokio::test]
async fn the_wrong_form_for_a_server_names_the_right_one() {
    let (server, cluster) = (Redis::start(), Cluster::start());
    let cases = [
        (format!("redis+cluster://{}", server.addr()), "use redis://"),
        (format!("redis+sentinel://{}/locks", server.addr()), "not a sentinel"),
        (format!("redis://{}/99", server.addr()), "database"),
        (cluster.nodes()[0].url(), "use redis+cluster://"),
    ];
    for (url, way_out) in cases {
        fails(RedisBackend::connect(&url).await, ErrorKind::Invalid, way_out);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn no_text_panics_and_no_password_is_repeated(
        scheme in prop::sample::select(SCHEMES),
        before in "[a:/?#@&=,%\\[\\] 1é]{0,4}",
        after in "[a:/?#@&=,%\\[\\] 1é]{0,4}",
        rest in "(h|h:1|a,b,c|\\[::1\\])?(/[a1]?)?(\\?[a-z_=&%]{0,12})?|.{0,12}",
    ) {
        let url = format!("{scheme}://user:{before}hunter2{after}@{rest}");
        let reading = reading(RedisBuilder::from_url(&url));
        prop_assert!(!reading.contains("hunter2"), "{url} gave {reading}");
    }
}
