//! The benchmarks of rdmalloc.
