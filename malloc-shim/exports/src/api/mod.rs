//! The functions of `rdmalloc.h`, which also has their contracts. Each checks its arguments, calls the
//! core, and turns an error into an errno value and this thread's text.

mod adopt;
mod domain;
mod heap;
mod inspect;
mod last_error;
mod lease;
mod pool;
mod sized;

use last_error::{answer, given};
