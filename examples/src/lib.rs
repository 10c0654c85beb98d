//! Runnable examples, and the tests of the manual's code.
