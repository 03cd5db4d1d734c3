//! Taking the shim out of `LD_PRELOAD` in place, against a plain filter.
#![no_main]

#[allow(dead_code)]
#[path = "../../../malloc-shim/exports/src/children.rs"]
mod children;

libfuzzer_sys::fuzz_target!(|list: &[u8]| {
    let is_kept = |entry: &&[u8]| {
        let name = entry.rsplit(|&byte| byte == b'/').next().unwrap();
        !name.is_empty() && !name.starts_with(b"librdmalloc")
    };
    let expected = list.split(|byte| b": ".contains(byte)).filter(is_kept).collect::<Vec<_>>().join(&b':');
    let mut edited = list.to_vec();
    let length = children::remove_ours(&mut edited);
    assert_eq!(edited[..length], expected);
    assert!(edited[length..].iter().all(|&byte| byte == 0));
});
