//! The client's promises, checked on the fake store under paused time.
#![allow(clippy::unwrap_used, reason = "helpers of tests panic as the tests do")]

mod admin;
mod cancellation;
mod closing;
mod input;
mod outages;
mod renewal;
mod running;
mod scale;
mod sets;
mod shapes;
mod sharing;
mod support;
mod waiting;
