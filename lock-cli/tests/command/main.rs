//! The command as its users run it: real processes, terminals and servers.
#![allow(clippy::unwrap_used, reason = "a test's helpers fail the test by panicking")]

mod admin;
mod input;
mod lease;
mod run;
mod signals;
mod stores;
mod support;
mod terminal;
