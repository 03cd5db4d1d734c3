//! Runs random programs on rdmalloc while an oracle checks every guarantee; see docs/testing.md.
//!
//! | layer | job |
//! |---|---|
//! | [`sandbox`] | runs a case in a process of its own, and shrinks one that fails |
//! | [`world`] | the program: performs each operation, and tells the oracle |
//! | [`outside`] | what rdmalloc calls: backends, system calls and the clock, and their faults |
//! | `oracle` | what must hold, from what was handed out, registered and released |
//! | [`script`] | cases: settings and operations, drawn from a seed or from a fuzzer's bytes |
//!
//! The test's own memory comes from the system's malloc, so every byte in the heap is accounted for.

mod oracle;
pub mod outside;
pub mod sandbox;
pub mod script;
pub mod world;
