//! Whatever is read is written so that it reads back, and whatever is suggested can be read.
#![no_main]

use rdmalloc_core::os::settings::{self, Kind};

libfuzzer_sys::fuzz_target!(|typed: &str| {
    assert!(settings::find(settings::nearest_name(typed)).is_some());
    for kind in [Kind::Size, Kind::Count, Kind::Duration, Kind::Choice(&["auto", "on", "off"])] {
        let mut text = String::new();
        match kind.parse(typed) {
            Some(value) => {
                kind.write(value, &mut text).unwrap();
                assert_eq!(kind.parse(&text), Some(value), "{text}");
            }
            None => assert!(kind.parse(kind.suggest(typed).as_str()).is_some(), "{}", kind.suggest(typed).as_str()),
        }
    }
});
