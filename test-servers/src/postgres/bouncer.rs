//! PgBouncer in transaction mode, where a client has no session of its own.

use std::net::SocketAddr;

use nix::sys::signal::Signal;

use super::host::{command, hand_over};
use super::server::{Postgres, USER};
use crate::cleanup::Scratch;
use crate::port::Port;
use crate::process::{Process, find_program};
use crate::startup::retry;

/// A PgBouncer in transaction mode, killed on drop.
#[derive(Debug)]
pub struct PgBouncer {
    _process: Process,
    port: Port,
    url: String,
    _dir: Scratch,
}

impl PgBouncer {
    /// Starts a pooler for the superuser of `postgres`, with the same password.
    ///
    /// It takes its server connections in turn, so that relying on a session fails soon.
    #[track_caller]
    pub fn start(postgres: &Postgres) -> Self {
        let program = find_program("pgbouncer", &["/usr/sbin"]);
        let program = program.expect("pgbouncer is missing: run scripts/test");
        let dir = Scratch::new();
        hand_over(dir.path());
        let password = postgres.password.as_deref().unwrap_or_default().replace('"', "\"\"");
        hand_over(&dir.write("users", format!("\"{USER}\" \"{password}\"\n")));

        let auth_type = if postgres.password.is_some() { "scram-sha-256" } else { "trust" };
        let (process, port) = retry("PgBouncer", || {
            let port = Port::reserve();
            let settings = format!(
                "[databases]\n\
                 * = host=127.0.0.1 port={}\n\
                 [pgbouncer]\n\
                 listen_addr = 127.0.0.1\n\
                 listen_port = {}\n\
                 unix_socket_dir =\n\
                 auth_type = {auth_type}\n\
                 auth_file = users\n\
                 pool_mode = transaction\n\
                 max_client_conn = 500\n\
                 server_round_robin = 1\n\
                 server_login_retry = 1\n",
                postgres.port(),
                port.number,
            );
            let file = dir.write("pgbouncer.ini", settings);
            hand_over(&file);
            let log = dir.path().join("pgbouncer.log");
            let mut pgbouncer = command(&program, &dir);
            Ok((Process::start(pgbouncer.arg(file), &log, "process up", Signal::SIGKILL)?, port))
        });
        Self { _process: process, url: postgres.url_via(port.addr()), port, _dir: dir }
    }

    /// The loopback address and port.
    pub fn addr(&self) -> SocketAddr {
        self.port.addr()
    }

    /// The server's URL, with the pooler's address in it.
    pub fn url(&self) -> String {
        self.url.clone()
    }
}
