//! PostgreSQL's failures, in the terms that decide what to do next.

use std::error::Error as _;
use std::io;

use leasehold_api::{Error, ErrorKind};
use tokio_postgres::error::{DbError, SqlState};

pub(crate) fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Invalid, message)
}

pub(crate) fn unavailable(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unavailable, message)
}

pub(crate) fn malformed(what: &str) -> Error {
    Error::new(ErrorKind::Store, format!("PostgreSQL returned a malformed {what}"))
}

pub(crate) fn translate(error: tokio_postgres::Error) -> Error {
    let (kind, message) = match (error.as_db_error(), error.source()) {
        (Some(refusal), _) => (kind_of_refusal(refusal), format!("said: {}", refusal.message())),
        (None, Some(cause)) => (kind_of_failure(&error), format!("failed: {error}: {cause}")),
        (None, None) => (kind_of_failure(&error), format!("failed: {error}")),
    };
    Error::new(kind, format!("PostgreSQL {message}")).with_source(error)
}

/// Whether the transaction lost to another one, and can simply be repeated.
pub(crate) fn is_contention(error: &Error) -> bool {
    has_code(error, &[SqlState::LOCK_NOT_AVAILABLE, SqlState::T_R_DEADLOCK_DETECTED])
}

/// Whether part of the schema has been dropped.
pub(crate) fn is_missing_object(error: &Error) -> bool {
    let codes = [
        SqlState::UNDEFINED_TABLE,
        SqlState::UNDEFINED_FUNCTION,
        SqlState::UNDEFINED_OBJECT,
        SqlState::INVALID_SCHEMA_NAME,
    ];
    has_code(error, &codes)
}

fn has_code(error: &Error, codes: &[SqlState]) -> bool {
    let source = error.source().and_then(|source| source.downcast_ref::<tokio_postgres::Error>());
    source.and_then(tokio_postgres::Error::code).is_some_and(|code| codes.contains(code))
}

fn kind_of_refusal(refusal: &DbError) -> ErrorKind {
    let code = refusal.code().code();
    match (code, code.get(..2).unwrap_or_default()) {
        // PgBouncer reports everything as a protocol violation.
        ("08P01", _) if refusal.message().contains("authentication failed") => ErrorKind::Denied,
        ("42501", _) | (_, "28") => ErrorKind::Denied,
        ("3D000" | "3F000", _) => ErrorKind::Invalid,
        // A standby, our own stall, a lock, then: connection, rollback, resources, shutdown, disk.
        ("0A000" | "25006" | "25P03" | "25P04" | "55P03", _)
        | (_, "08" | "40" | "53" | "57" | "58") => ErrorKind::Unavailable,
        _ => ErrorKind::Store,
    }
}

/// tokio-postgres keeps its error kinds private, and shows them only in the message.
fn kind_of_failure(error: &tokio_postgres::Error) -> ErrorKind {
    let cause = error.source();
    if let Some(io) = cause.and_then(|cause| cause.downcast_ref::<io::Error>()) {
        let distrust = io.get_ref().is_some_and(|inner| inner.is::<rustls::Error>());
        if distrust {
            return ErrorKind::Denied;
        }
        if error.to_string() != "authentication error" {
            return ErrorKind::Unavailable;
        }
    }
    match error.to_string().as_str() {
        "authentication error" | "error performing TLS handshake" => ErrorKind::Denied,
        "invalid configuration" if cause.is_some_and(|c| c.to_string().contains("password")) => {
            ErrorKind::Denied
        }
        "invalid configuration" => ErrorKind::Invalid,
        _ => ErrorKind::Unavailable,
    }
}
