//! A statistics file, as `rdmalloc report` reads it.
#![no_main]

#[allow(dead_code)]
#[path = "../../../cli/src/commands/report/process.rs"]
mod process;
#[allow(dead_code)]
#[path = "../../../cli/src/commands/report/spread.rs"]
mod spread;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(process) = process::Process::parse(bytes) {
        assert!(process.samples.is_sorted_by(|sample, next| sample.seconds <= next.seconds));
        std::hint::black_box((process.seconds(), process.byte_budget(), process.ended_unix_ms()));
    }
});
