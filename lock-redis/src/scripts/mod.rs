//! The Lua, assembled. Each file's header states its keys, arguments and reply.
//!
//! The shebang makes a demoted primary refuse a script at once, where a plain one would compare
//! stale data and answer "not held". `allow-oom` lets a full server renew and release.

use std::sync::LazyLock;

use crate::net::{Handling, Script};

macro_rules! script {
    ($name:ident, $handling:ident, $shebang:literal, $($file:literal),+) => {
        pub(crate) static $name: LazyLock<Script> = LazyLock::new(|| {
            let source = concat!($shebang, "\n", include_str!("batch.lua"), $(include_str!($file)),+);
            Script::new(source, Handling::$handling)
        });
    };
}

script!(
    ACQUIRE,
    Replicated,
    "#!lua",
    "acquire_plain.lua",
    "common.lua",
    "queue.lua",
    "acquire.lua"
);
script!(RENEW, UrgentReplicated, "#!lua flags=allow-oom", "common.lua", "renew.lua");
script!(
    RENEW_SHARED,
    UrgentReplicated,
    "#!lua flags=allow-oom",
    "common.lua",
    "queue.lua",
    "renew_shared.lua"
);
script!(
    RELEASE,
    Urgent,
    "#!lua flags=allow-oom",
    "release_plain.lua",
    "common.lua",
    "queue.lua",
    "release.lua"
);
script!(REVOKE, Urgent, "#!lua flags=allow-oom", "common.lua", "queue.lua", "revoke.lua");
script!(REDLOCK, Detached, "#!lua flags=allow-oom", "common.lua", "redlock.lua");

pub(crate) const RIGHTS: &str = include_str!("rights.lua");
