//! The C symbols of rdmalloc.
