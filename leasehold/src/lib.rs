//! Leased, fenced, fair distributed locks that behave the same on every store.
