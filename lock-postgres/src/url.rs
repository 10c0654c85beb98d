//! Reads a URL as libpq spells it. No error quotes anything that could be part of a password.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use leasehold_api::Error;
use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::SslMode;

use crate::errors::invalid;
use crate::settings::{Server, Settings, Trust};

const KNOWN: [&str; 25] = [
    "application_name",
    "channel_binding",
    "connect_timeout",
    "dbname",
    "host",
    "hostaddr",
    "keepalives",
    "keepalives_idle",
    "keepalives_interval",
    "load_balance_hosts",
    "options",
    "password",
    "pool_size",
    "port",
    "reply_timeout",
    "sslcert",
    "sslkey",
    "sslmode",
    "sslnegotiation",
    "sslrootcert",
    "stall_timeout",
    "table",
    "target_session_attrs",
    "tcp_user_timeout",
    "user",
];
const SOCKET_FOLDER: &str = if cfg!(target_os = "linux") {
    "/var/run/postgresql"
} else if cfg!(unix) {
    "/tmp"
} else {
    "localhost"
};

type Options = BTreeMap<&'static str, String>;

pub(crate) fn parse(url: &str) -> Result<(Server, Settings), Error> {
    let mut options = split(url)?;
    let settings = take_settings(&mut options)?;
    let (mut mode, trust) = take_trust(&mut options)?;
    let identity = match (options.remove("sslcert"), options.remove("sslkey")) {
        (Some(certificate), Some(key)) => Some((certificate.into(), key.into())),
        (None, None) => None,
        _ => return Err(invalid("the options sslcert and sslkey go together")),
    };

    let fallback = options.get("hostaddr").map_or(SOCKET_FOLDER, String::as_str).to_owned();
    let hosts = options.entry("host").or_insert(fallback).clone();
    if options.contains_key("hostaddr") && hosts.split(',').any(|host| host.starts_with('/')) {
        // The connection would be over TCP, with no name to check a certificate against.
        return Err(invalid("hostaddr means TCP, so host cannot be a socket's folder: drop one"));
    }
    if hosts.split(',').all(|host| host.starts_with('/')) {
        mode = SslMode::Disable;
    }
    if hosts.contains(',') {
        // Only the primary is of any use.
        options.entry("target_session_attrs").or_insert_with(|| "read-write".into());
    }
    options.entry("application_name").or_insert_with(|| "leasehold".into());

    let idle = take_duration(&mut options, "keepalives_idle")?;
    let interval = take_duration(&mut options, "keepalives_interval")?;
    let unacknowledged = take_duration(&mut options, "tcp_user_timeout")?;

    let pairs = options.iter().map(|(key, value)| {
        format!("{key}='{}' ", value.replace('\\', "\\\\").replace('\'', "\\'"))
    });
    // With known keys and quoted values, its only complaint names a key and no value.
    let mut config: Config = pairs.collect::<String>().parse().map_err(|error| {
        let cause = tokio_postgres::Error::into_source(error).map(|cause| cause.to_string());
        invalid(format!("the PostgreSQL URL has an {}", cause.unwrap_or_default()))
    })?;
    config.ssl_mode(mode);
    // As in libpq, zero keeps the default. Sockets count keepalives in whole seconds.
    if let Some(idle) = idle.filter(|time| !time.is_zero()) {
        config.keepalives_idle(idle.max(Duration::from_secs(1)));
    }
    if let Some(interval) = interval.filter(|time| !time.is_zero()) {
        config.keepalives_interval(interval.max(Duration::from_secs(1)));
    }
    if let Some(limit) = unacknowledged.filter(|time| !time.is_zero()) {
        config.tcp_user_timeout(limit);
    }
    Ok((Server { config, trust, identity }, settings))
}

/// Turns every part of the URL into an option. Those of the query override the others.
fn split(url: &str) -> Result<Options, Error> {
    let (_, rest) = (url.trim().split_once("://"))
        .filter(|(scheme, _)| matches!(&*scheme.to_ascii_lowercase(), "postgres" | "postgresql"))
        .ok_or_else(|| invalid("a PostgreSQL URL starts with postgres:// or postgresql://"))?;
    let (authority, tail) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    if tail.contains('@') {
        // Whatever came before it may be a password, and must not be taken for a host.
        return Err(invalid(
            "the PostgreSQL URL has an @ after a / or ?: in a password write these as %2F and %3F, \
             and elsewhere write @ as %40",
        ));
    }
    let (credentials, addresses) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let (path, query) = tail.split_once('?').unwrap_or((tail, ""));
    let addresses: Vec<_> = addresses.split(',').map(address).collect::<Result<_, _>>()?;
    let (hosts, ports): (Vec<_>, Vec<_>) = addresses.into_iter().unzip();

    let mut options = Options::from([
        ("user", decode(user)?),
        ("password", decode(password)?),
        ("host", decode(&hosts.join(","))?),
        ("port", ports.join(",")),
        ("dbname", decode(path.strip_prefix('/').unwrap_or(path))?),
    ]);
    let mut seen = Vec::new();
    for option in query.split('&').filter(|option| !option.is_empty()) {
        let (key, value) = option.split_once('=').unwrap_or((option, ""));
        let Some(key) = KNOWN.into_iter().find(|&known| known == key) else {
            // After `password=`, it may be the rest of a password that holds an `&`.
            let which =
                if seen.contains(&"password") { String::new() } else { format!(" {key:?}") };
            return Err(invalid(format!(
                "the PostgreSQL URL has an unknown option{which}; the known ones are {}",
                KNOWN.join(", ")
            )));
        };
        if seen.contains(&key) {
            return Err(invalid(format!("the option {key} is given twice")));
        }
        if value.is_empty() && key != "password" {
            return Err(invalid(format!("the option {key} has no value")));
        }
        seen.push(key);
        options.insert(key, decode(value)?);
    }
    options.retain(|_, value| !value.is_empty());
    // The server's errors repeat a user, a database or a setting that it does not know.
    for (&key, value) in &options {
        if key != "password" && value.to_ascii_lowercase().contains("password=") {
            return Err(invalid(format!(
                "the PostgreSQL URL has password= inside its {key}: options start after a ?, and \
                 are separated by &"
            )));
        }
    }
    Ok(options)
}

fn address(text: &str) -> Result<(&str, &str), Error> {
    let parts = match text.strip_prefix('[') {
        Some(rest) => rest.split_once("]:").or_else(|| Some((rest.strip_suffix(']')?, ""))),
        None => text.split_once(':').or(Some((text, ""))),
    };
    let is_port = |port: &str| port.is_empty() || port.parse::<u16>().is_ok_and(|port| port > 0);
    parts.filter(|(_, port)| is_port(port)).ok_or_else(|| {
        invalid("an address is HOST, HOST:PORT or [IPV6]:PORT, with a port from 1 to 65535")
    })
}

fn decode(text: &str) -> Result<String, Error> {
    let decoded = percent_decode_str(text).decode_utf8().ok().filter(|text| !text.contains('\0'));
    decoded
        .map(String::from)
        .ok_or_else(|| invalid("the PostgreSQL URL holds NUL, or is not UTF-8"))
}

fn take_settings(options: &mut Options) -> Result<Settings, Error> {
    let mut settings = Settings::default();
    if let Some(table) = options.remove("table") {
        settings.table = table;
    }
    if let Some(size) = options.remove("pool_size") {
        settings.pool_size = size.parse().map_err(|_| invalid("pool_size is a whole number"))?;
    }
    for (key, limit) in [
        ("connect_timeout", &mut settings.connect_timeout),
        ("reply_timeout", &mut settings.reply_timeout),
        ("stall_timeout", &mut settings.stall_timeout),
    ] {
        *limit = take_duration(options, key)?.unwrap_or(*limit);
    }
    Ok(settings)
}

fn take_duration(options: &mut Options, key: &str) -> Result<Option<Duration>, Error> {
    let Some(text) = options.remove(key) else { return Ok(None) };
    (text.parse().map(Duration::from_secs))
        .or_else(|_| humantime::parse_duration(&text))
        .map(Some)
        .map_err(|_| invalid(format!("{key} is whole seconds, or a duration such as 500ms")))
}

fn take_trust(options: &mut Options) -> Result<(SslMode, Trust), Error> {
    let (mode, roots) = (options.remove("sslmode"), options.remove("sslrootcert"));
    if roots.as_deref() == Some("system") {
        return match mode.as_deref() {
            None | Some("verify-full") => Ok((SslMode::Require, Trust::Host(None))),
            _ => Err(invalid("sslrootcert=system proves nothing without sslmode=verify-full")),
        };
    }
    let roots = roots.map(PathBuf::from);
    // As in libpq, giving authorities makes even the weaker modes check the chain.
    let chain = roots.clone().map_or(Trust::Nothing, Trust::Chain);
    match mode.as_deref().unwrap_or("prefer") {
        "disable" => Ok((SslMode::Disable, Trust::Nothing)),
        "allow" | "prefer" => Ok((SslMode::Prefer, chain)),
        "verify-ca" if roots.is_none() => Err(invalid("sslmode=verify-ca needs sslrootcert=FILE")),
        "require" | "verify-ca" => Ok((SslMode::Require, chain)),
        "verify-full" => Ok((SslMode::Require, Trust::Host(roots))),
        _ => Err(invalid("sslmode is disable, allow, prefer, require, verify-ca or verify-full")),
    }
}

#[cfg(test)]
mod tests {
    use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use tokio_postgres::config::{Host, TargetSessionAttrs};

    use super::*;

    #[test]
    fn every_part_is_read() {
        let url = " PostgreSQL://me:p@ss#1@one:5433,[::1]/my%20db?table=ops.locks&pool_size=2\
                   &connect_timeout=10&stall_timeout=500ms&sslmode=verify-full\
                   &keepalives_idle=2m&keepalives_interval=7&tcp_user_timeout=900ms\n";
        let (Server { config, trust, .. }, settings) = parse(url).unwrap();
        assert_eq!((config.get_user(), config.get_dbname()), (Some("me"), Some("my db")));
        assert_eq!(config.get_password(), Some(&b"p@ss#1"[..]));
        assert_eq!(config.get_hosts(), [Host::Tcp("one".into()), Host::Tcp("::1".into())]);
        assert_eq!(config.get_ports(), [5433, 5432]);
        assert_eq!(config.get_target_session_attrs(), TargetSessionAttrs::ReadWrite);
        assert_eq!((config.get_ssl_mode(), trust), (SslMode::Require, Trust::Host(None)));
        assert_eq!((&*settings.table, settings.pool_size), ("ops.locks", 2));
        assert_eq!(settings.connect_timeout, Duration::from_secs(10));
        assert_eq!(settings.stall_timeout, Duration::from_millis(500));
        assert_eq!(config.get_keepalives_idle(), Duration::from_secs(120));
        assert_eq!(config.get_keepalives_interval(), Some(Duration::from_secs(7)));
        assert_eq!(config.get_tcp_user_timeout(), Some(&Duration::from_millis(900)));
    }

    #[test]
    fn each_mistake_is_named() {
        for (rest, cause) in [
            ("h?tabel=x", "\"tabel\"; the known ones are application_name, "),
            ("h?table=a&table=b", "twice"),
            ("h?sslmode", "no value"),
            ("h?sslmode=on", "verify-full"),
            ("h?sslmode=verify-ca", "needs sslrootcert"),
            ("h?sslmode=require&sslrootcert=system", "proves nothing"),
            ("h?sslcert=a", "go together"),
            ("h?keepalives=yes", "invalid value for option `keepalives`"),
            ("h:65536", "port"),
            ("[::1", "[IPV6]"),
            ("u:12/34@h", "%2F"),
            ("h/%00", "NUL"),
            ("?host=/tmp&hostaddr=127.0.0.1&sslmode=verify-full", "hostaddr means TCP"),
            ("h/db&password=secret", "password= inside its dbname"),
            ("h?user=app;Password=secret", "password= inside its user"),
        ] {
            let error = parse(&format!("postgres://{rest}")).unwrap_err();
            assert!(error.to_string().contains(cause), "{rest}: {error}");
            assert!(!format!("{error:?}").contains("secret"), "{error:?}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(8),
            failure_persistence: None,
            cases: 1000,
            ..ProptestConfig::default()
        })]

        #[test]
        fn no_text_causes_a_panic(rest in r"([/?&=%:@,'\\\[\]]|port=|sslmode=|%ff|[0-9]|.){0,20}") {
            if let Err(error) = parse(&format!("postgres://{rest}")) {
                prop_assert_eq!(error.kind(), leasehold_api::ErrorKind::Invalid);
            }
        }

        #[test]
        fn any_encoded_password_comes_back(password in r"([' \\=]|\PC){1,20}") {
            let encoded = utf8_percent_encode(&password, NON_ALPHANUMERIC);
            let (server, _) = parse(&format!("postgres://u:{encoded}@h")).unwrap();
            prop_assert_eq!(server.config.get_password(), Some(password.as_bytes()));
        }

        #[test]
        fn an_unencoded_password_is_never_repeated(
            start in "(postgres://|postgre://|postgres:/|)(user)?:",
            password in "([/?&=%:@#,' ]|12){0,4}secret([/?&=%:@#,' ]|12){0,4}",
            end in r"(host|\[::1|host:x|)(/db)?(\?(bad=1|sslmode=x|port=y))?",
        ) {
            for url in [format!("{start}{password}@{end}"), format!("postgres://h?password={password}")] {
                let outcome = format!("{:?}", parse(&url));
                prop_assert!(!outcome.contains("secret"), "{}", outcome);
            }
        }
    }
}
