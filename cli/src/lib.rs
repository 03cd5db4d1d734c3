//! The rdmalloc program.
