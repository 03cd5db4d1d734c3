//! The tests that span rdmalloc's crates.
