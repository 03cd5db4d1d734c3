//! Every setting. docs/settings.md is held equal to this table by a test.

use super::parse::{AUTO, Kind, UNLIMITED};
use crate::os::clock::SECOND;

/// One `RDMALLOC_*` variable.
#[derive(Debug)]
pub struct Setting {
    pub name: &'static str,
    pub kind: Kind,
    pub help: &'static str,
    /// Whether `rdmalloc_set` can change it.
    pub changeable: bool,
    pub(super) default: u64,
    pub(super) index: usize,
}

macro_rules! settings {
    ($($name:ident: $kind:expr, $default:expr, changeable: $changeable:literal, $help:literal;)*) => {
        #[expect(non_camel_case_types, clippy::upper_case_acronyms)]
        enum Index { $($name),* }

        $(#[doc = $help]
        pub const $name: Setting = Setting {
            name: concat!("RDMALLOC_", stringify!($name)),
            kind: $kind,
            help: $help,
            changeable: $changeable,
            default: $default,
            index: Index::$name as usize,
        };)*

        pub const ALL: &[Setting] = &[$($name),*];
    };
}

// The first word of a choice is its default.
const SWITCH: Kind = Kind::Choice(&["off", "on"]);
const AUTO_SWITCH: Kind = Kind::Choice(&["auto", "on", "off"]);

settings! {
    REUSE: Kind::Choice(&["auto", "revoke", "keep"]), 0, changeable: true,
        "What new domains do with memory that is freed while registered; auto is revoke. Naming revoke also makes a large block wait for other code's regions.";
    VERBS: Kind::Choice(&["watch", "cache", "off"]), 0, changeable: false,
        "What the shim does with other code's verbs registrations: respect them, serve them from its cache, or ignore them.";
    MAX_BYTES: Kind::Size, AUTO, changeable: true,
        "A hard budget of pinned bytes for each domain that sets none.";
    MAX_REGIONS: Kind::Count, AUTO, changeable: true,
        "A hard budget of regions for each domain that sets none; auto bounds only unleased ones, by this rank's share of the device.";
    TOTAL_BYTES: Kind::Size, AUTO, changeable: true,
        "A hard budget of pinned bytes above all domains; auto bounds only unleased regions, by 3/4 of an enforced RLIMIT_MEMLOCK and half of this rank's memory.";
    IDLE: Kind::Duration, UNLIMITED, changeable: true,
        "How long an unused region stays registered; 0 deregisters at release.";
    KEEP_BYTES: Kind::Size, AUTO, changeable: true,
        "How much freed memory is kept for reuse; auto is 192 MiB, but at most 1/16 of this rank's memory and 1/32 of a limited address space.";
    DECAY: Kind::Duration, 5 * SECOND, changeable: true,
        "How long freed memory is kept for reuse.";
    BACKGROUND: AUTO_SWITCH, 0, changeable: true,
        "Whether a thread gives memory back while the program is idle; auto runs it only while the process registers memory.";
    HUGE_PAGES: AUTO_SWITCH, 0, changeable: true,
        "Whether new memory asks for transparent huge pages; auto asks only while they cannot add more than a quarter, plus 8 MiB, to the process.";
    STAGGER: AUTO_SWITCH, 0, changeable: false,
        "Whether blocks of 4 KiB or more start at varying offsets in a page; auto leaves out some sizes once the process has a domain.";
    CHECK: SWITCH, 0, changeable: false,
        "The checked mode: slow, and stops the program at heap misuse.";
    FOREIGN_FREE: Kind::Choice(&["abort", "count"]), 0, changeable: true,
        "What free does with a pointer that is not rdmalloc's: stop the program, or count it and go on.";
    CHILDREN: Kind::Choice(&["on", "off"]), 0, changeable: false,
        "Whether the program's children inherit the preload; off takes the shim out of LD_PRELOAD once it is loaded.";
    STATS: SWITCH, 0, changeable: true,
        "Whether a summary is printed at exit.";
    STATS_DIR: Kind::Path, 0, changeable: false,
        "A folder in which each process writes its statistics file.";
    STATS_INTERVAL: Kind::Duration, SECOND, changeable: false,
        "The time between the first samples of the statistics file.";
    LOG_RANKS: Kind::Choice(&["first", "all"]), 0, changeable: true,
        "Which ranks of a job print warnings and the summary.";
}
