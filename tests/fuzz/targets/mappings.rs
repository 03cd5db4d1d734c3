//! A line of /proc/self/maps, whose last field is a file name that anyone may have chosen.
#![no_main]

use rdmalloc_core::os::{Extent, errno};

#[allow(dead_code)]
#[path = "../../../alloc-core/src/os/mappings.rs"]
mod mappings;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    std::hint::black_box(mappings::parse(bytes));
    let file = [b"1000-2000 rw-p 00000000 08:01 17    /", bytes].concat();
    assert_eq!(mappings::parse(&file), Some((Extent::at(0x1000, 0x1000), false)));
});
