//! Decides what becomes of a region that other code is about to make.

use super::library::{self, Library};
use super::origin::{self, Origin};
use super::{serve, watch};
use core::ffi::c_void;
use once_cell::race::OnceBool;
use rdmalloc_core::os::settings::VERBS;
use rdmalloc_core::os::{Isolated, fork};
use rdmalloc_core::register::in_backend_call;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Pass,
    Watch,
    Serve,
    /// As `Watch`, in cache mode. It names the kind of region that cannot be served.
    Unserved(&'static str),
}

impl Mode {
    /// For this thread. The first call gets the interposer ready, with `entry` for [`origin::study`].
    pub fn now(entry: usize) -> Self {
        static SERVES: Isolated<OnceBool> = Isolated(OnceBool::new());

        if VERBS.is("off") || in_backend_call() {
            return Self::Pass;
        }
        if SERVES.get_or_try_init(|| prepare(entry).ok_or(())) == Ok(true) { Self::Serve } else { Self::Watch }
    }

    /// A cached region is addressed by the process's own addresses.
    pub fn at_iova(self, addr: *mut c_void, iova: u64) -> Self {
        if iova == addr.addr() as u64 { self } else { self.unserved("regions with an iova of their own") }
    }

    pub fn unserved(self, which: &'static str) -> Self {
        if self == Self::Serve { Self::Unserved(which) } else { self }
    }

    pub fn for_caller(self, origin: Origin) -> Self {
        match (self, origin) {
            (Self::Pass, _) | (_, Origin::Importer) => self,
            _ if origin.can_be_watched() => {
                self.unserved("regions made through dlsym, around the forwarder of `rdmalloc run`")
            }
            _ => Self::Pass,
        }
    }
}

/// Says whether regions are to be served. Threads may do this at once: one that waited could hold the
/// loader's lock, which the other needs.
#[cold]
fn prepare(entry: usize) -> Option<bool> {
    fork::register(fork::Rank::Interposer, |phase| {
        watch::across_fork(phase);
        serve::across_fork(phase);
    });
    let library = Library::find()?;
    let serves = VERBS.is("cache");
    library.lend_to_domains();
    library::resolve_all(&library);
    origin::study(&library, serves, entry);
    if serves {
        // SAFETY: the handler is a function of this library, and may run twice.
        unsafe { libc::pthread_atfork(Some(serve::flush_before_fork), None, None) };
    }
    Some(serves)
}
