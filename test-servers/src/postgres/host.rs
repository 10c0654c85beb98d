//! Where PostgreSQL's programs are on this machine, and whom they run as.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::unistd::{User, geteuid};

use crate::cleanup::Scratch;
use crate::process::find_program;

/// Debian and Homebrew keep each version off `PATH`, in a folder named by a prefix and its number.
const VERSIONED: [(&str, &str); 3] = [
    ("/usr/lib/postgresql", ""),
    ("/opt/homebrew/opt", "postgresql@"),
    ("/usr/local/opt", "postgresql@"),
];

/// A program from the installation whose `initdb` is on `PATH`, or else from the newest.
pub(super) fn postgres_program(name: &str) -> PathBuf {
    let on_path = find_program("initdb", &[]).and_then(|initdb| initdb.canonicalize().ok());
    // A client-only installation has an `initdb` and no server.
    let on_path = on_path.filter(|initdb| initdb.with_file_name("postgres").is_file());
    let server = on_path.or_else(newest_server).expect("PostgreSQL is missing: run scripts/test");
    server.with_file_name(name)
}

fn newest_server() -> Option<PathBuf> {
    let versions = VERSIONED.into_iter().flat_map(|(parent, prefix)| {
        fs::read_dir(parent).into_iter().flatten().flatten().filter_map(move |entry| {
            let version: u32 = entry.file_name().to_str()?.strip_prefix(prefix)?.parse().ok()?;
            Some((version, entry.path().join("bin/postgres")))
        })
    });
    versions.filter(|(_, server)| server.is_file()).max().map(|(_, server)| server)
}

/// PostgreSQL and PgBouncer refuse to run as root, so root runs them as this user.
fn stand_in() -> Option<(u32, u32)> {
    geteuid().is_root().then(|| {
        let user = User::from_name("nobody").ok().flatten().expect("a user named nobody");
        (user.uid.as_raw(), user.gid.as_raw())
    })
}

/// Makes a file or folder private to the user that [`command`] runs as.
pub(super) fn hand_over(path: &Path) {
    let mode = if path.is_dir() { 0o700 } else { 0o600 };
    fs::set_permissions(path, Permissions::from_mode(mode)).expect("restricting a file");
    if let Some((uid, gid)) = stand_in() {
        chown(path, Some(uid), Some(gid)).expect("giving a file to the server's user");
    }
}

/// An unprivileged command that no `PG*` variable can redirect, with messages in English.
pub(super) fn command(program: &Path, dir: &Scratch) -> Command {
    let mut command = Command::new(program);
    command.current_dir(dir.path()).env_clear().env("LC_ALL", "C");
    if let Some((uid, gid)) = stand_in() {
        command.uid(uid).gid(gid);
    }
    command
}
