//! A conformance suite, fault proxy and history checker for Leasehold backends.

mod proxy;

pub use proxy::Proxy;
