//! A conformance suite, fault proxy and history checker for Leasehold backends.
