//! What concerns the whole process.

use crate::os::{Error, settings, worker};
use crate::span::{background, decay, map};
use crate::{heap, register, statistics};

/// For a constructor: reads the settings, and starts what they ask for. It may allocate.
pub fn start() {
    settings::load_at_last();
    heap::start();
    register::prepare_for_fork();
    worker::sponsor();
    background::start_if_asked();
    statistics::start();
}

/// Changes a setting, and applies it at once. It counts as a trim for when backends may be called.
pub fn set(name: &str, value: &str) -> Result<(), Error> {
    settings::find(name).ok_or(Error::new(libc::ENOENT, "there is no such setting"))?.set(value)?;
    start();
    decay::hasten();
    register::apply_settings();
    background::follow_settings();
    Ok(())
}

/// Whether an address lies in this heap. A block from the process's allocator tells if that is ours.
pub fn owns(address: *const u8) -> bool {
    map::span_at(address.addr()).is_some()
}
