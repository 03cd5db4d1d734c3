//! librdmalloc.so and librdmalloc.a.
