//! PostgreSQL, and PgBouncer in front of it.

mod bouncer;
mod host;
mod server;

pub use bouncer::PgBouncer;
pub use server::{Postgres, PostgresBuilder};
