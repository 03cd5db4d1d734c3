//! Run-time settings: read from the environment at their first use, and changed by `rdmalloc_set`.

mod glibc;
mod parse;
mod table;

pub use glibc::means_never;
pub use parse::{AUTO, Kind, UNLIMITED};
pub use table::*;

use super::{Error, Isolated, clock, launcher, text};
use core::ffi::CStr;
use core::fmt::{self, Write};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU64};

struct State {
    /// Acquire and release publish the values that came from the environment.
    loaded: AtomicBool,
    /// The rest is relaxed, as each stands alone. This one elects the thread that loads.
    loading: AtomicBool,
    values: [AtomicU64; ALL.len()],
    pages_must_stay: AtomicBool,
}

static STATE: Isolated<State> = Isolated(State {
    loaded: AtomicBool::new(false),
    loading: AtomicBool::new(false),
    values: [const { AtomicU64::new(0) }; _],
    pages_must_stay: AtomicBool::new(false),
});

/// Reads the environment once. False while there is none, as in the loader's first calls.
#[inline]
pub fn load() -> bool {
    STATE.loaded.load(Acquire) || load_now(false)
}

/// Reads the environment once, or settles for the defaults if the program has cleared it.
pub fn load_at_last() {
    load_now(true);
}

#[cold]
fn load_now(even_without_environment: bool) -> bool {
    if text::environment(b'R').is_none() && !even_without_environment {
        return false;
    }
    if STATE.loading.swap(true, Relaxed) {
        while !STATE.loaded.load(Acquire) {
            clock::sleep(clock::MILLISECOND / 10);
        }
        return true;
    }
    ALL.iter().for_each(|setting| setting.store(setting.default));
    // SAFETY: no preconditions.
    let trusted = unsafe { libc::getauxval(libc::AT_SECURE) } == 0;
    let ours =
        || text::environment(b'R').into_iter().flatten().filter(move |(name, _)| trusted && is_meant_as_setting(name));
    let mistakes = ours().filter(|&(name, value)| !adopt(name, value)).count();
    STATE.pages_must_stay.store(trusted && glibc::pages_must_stay(), Relaxed);
    STATE.loaded.store(true, Release);
    // Only now is it known which ranks print.
    if mistakes > 0 {
        ours().filter(|&(name, value)| !adopt(name, value)).for_each(|(name, value)| complain(name, value));
    }
    true
}

/// Whether a variable is ours to read. Module files and CMake use the same prefix to say where rdmalloc is installed.
pub fn is_meant_as_setting(name: &[u8]) -> bool {
    name.split_at_checked(9).is_some_and(|(prefix, rest)| {
        let is_location =
            ["ROOT", "DIR", "HOME", "PREFIX"].iter().any(|word| rest.eq_ignore_ascii_case(word.as_bytes()));
        prefix.eq_ignore_ascii_case(b"RDMALLOC_") && !is_location
    })
}

fn adopt(name: &[u8], value: &'static CStr) -> bool {
    let Some(setting) = core::str::from_utf8(name).ok().and_then(find) else { return false };
    let parsed = match setting.kind {
        _ if value.to_bytes().trim_ascii().is_empty() => Some(setting.default),
        Kind::Path => Some(value.as_ptr().expose_provenance() as u64),
        _ => value.to_str().ok().and_then(|value| setting.parse(value)),
    };
    parsed.map(|parsed| setting.store(parsed)).is_some()
}

fn complain(name: &[u8], value: &CStr) {
    let name = core::str::from_utf8(name).unwrap_or("RDMALLOC_?");
    let value = value.to_str().unwrap_or("?");
    match find(name) {
        None => warn(format_args!("{name} is not a setting, and is ignored; did you mean {}?", nearest_name(name))),
        Some(setting) => warn(format_args!(
            "{name}={value} is not valid, so the default ({}) is used; did you mean {}?",
            setting.default_text(),
            setting.kind.suggest(value).as_str(),
        )),
    }
}

/// The setting of this name, in any letter case.
pub fn find(name: &str) -> Option<&'static Setting> {
    ALL.iter().find(|setting| setting.name.eq_ignore_ascii_case(name.trim()))
}

pub fn nearest_name(typed: &str) -> &'static str {
    parse::nearest(typed, ALL.iter().map(|setting| setting.name))
}

impl Setting {
    fn store(&self, value: u64) {
        STATE.values[self.index].store(value, Relaxed);
    }

    fn parse(&self, text: &str) -> Option<u64> {
        self.kind.parse(text).map(|value| if value == AUTO { self.default } else { value })
    }

    /// Bytes, a count, nanoseconds, or the index of a choice. A quantity may be [`AUTO`] or [`UNLIMITED`].
    #[inline]
    pub fn get(&self) -> u64 {
        if load() { STATE.values[self.index].load(Relaxed) } else { self.default }
    }

    /// A quantity that the user chose.
    pub fn chosen(&self) -> Option<usize> {
        Some(self.get()).filter(|&value| value != AUTO).map(|value| value as usize)
    }

    /// Whether a choice is at this word.
    #[inline]
    pub fn is(&self, word: &str) -> bool {
        let Kind::Choice(words) = self.kind else { return false };
        debug_assert!(words.contains(&word));
        words.iter().position(|&choice| choice == word) == Some(self.get() as usize)
    }

    pub fn path(&self) -> Option<&'static CStr> {
        let address = Some(self.get() as usize).filter(|&address| self.kind == Kind::Path && address != 0)?;
        // SAFETY: `adopt` stored the address of a string in the environment, which libc never frees.
        Some(unsafe { CStr::from_ptr(core::ptr::with_exposed_provenance(address)) })
    }

    /// Changes only the value; [`crate::set`] also acts on it.
    pub(crate) fn set(&self, text: &str) -> Result<(), Error> {
        if !self.changeable {
            return Err(Error::new(libc::EPERM, "this setting is read from the environment once, at start-up"));
        }
        let value = self.parse(text).ok_or(Error::new(libc::EINVAL, "the value is not valid for this setting"))?;
        load_at_last();
        self.store(value);
        Ok(())
    }

    /// The value in force, spelt so that it reads back.
    pub fn text(&self) -> impl fmt::Display {
        Spelt(self, self.get())
    }

    pub fn default_text(&self) -> impl fmt::Display {
        Spelt(self, self.default)
    }
}

struct Spelt<'a>(&'a Setting, u64);

impl fmt::Display for Spelt<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.0.kind, self.1) {
            (Kind::Path, 0) => Ok(()),
            (Kind::Path, _) => self.0.path().unwrap_or_default().to_bytes().utf8_chunks().try_for_each(|chunk| {
                out.write_str(chunk.valid())?;
                chunk.invalid().iter().try_for_each(|_| out.write_char(char::REPLACEMENT_CHARACTER))
            }),
            (kind, value) => kind.write(value, out),
        }
    }
}

/// Whether no page may leave its address except in a trim, for the sake of a cache that we cannot see.
pub fn pages_must_stay() -> bool {
    load();
    STATE.pages_must_stay.load(Relaxed)
}

/// What `mallopt(M_TRIM_THRESHOLD, -1)` asks for. There is no way back, as the cache may outlive the wish.
pub fn make_pages_stay() {
    load_at_last();
    STATE.pages_must_stay.store(true, Relaxed);
}

/// Whether this process prints warnings and the summary.
pub fn speaks_for_job() -> bool {
    LOG_RANKS.is("all") || launcher::rank().is_none_or(|rank| rank == 0)
}

/// Prints a warning, in a job from its first rank only.
pub fn warn(message: fmt::Arguments<'_>) {
    if speaks_for_job() {
        text::say(message);
    }
}
