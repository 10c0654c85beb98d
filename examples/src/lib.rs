//! Runnable examples, and the tests of the manual's code.
//!
//! The examples are the files beside `Cargo.toml`: `cargo run --example quickstart`. Every Rust
//! block of the pages listed here is a doctest of this crate.

macro_rules! manual {
    ($($page:ident: $path:literal,)*) => {$(
        #[cfg(doctest)]
        #[doc = include_str!(concat!("../../", $path))]
        mod $page {}
    )*};
}

manual! {
    readme: "README.md",
    testing: "docs/testing.md",
}
