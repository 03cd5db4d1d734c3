//! Tells a command of a wrapper script, which only inherited the wish for statistics, from the program that was meant.

use super::file::Descriptor;
use crate::os::text::{Text, variable};
use crate::os::{errno, launcher};
use core::ffi::CStr;

/// Whether this process or its parent is a shell, and the parent was started with the same preload, statistics and rank.
pub fn is_part_of_script(command: &str) -> bool {
    // SAFETY: no preconditions.
    let parent = unsafe { libc::getppid() };
    let path = |name: &str| Text::<48>::of(format_args!("/proc/{parent}/{name}"));
    let is_shell = |command_line: Text<256>| {
        let program = command_line.as_c_str().to_str().unwrap_or_default();
        program.rsplit('/').next().is_some_and(launcher::is_shell)
    };
    let names = ["LD_PRELOAD", "RDMALLOC_STATS", "RDMALLOC_STATS_DIR"].into_iter().chain(launcher::rank_variable());
    let mut inherited = names.filter_map(|name| Some((name, variable(name)?)));
    variable("LD_PRELOAD").is_some_and(|list| list.contains("librdmalloc"))
        && (launcher::is_shell(command) || Text::read(path("cmdline").as_c_str()).is_some_and(is_shell))
        && inherited.all(|(name, value)| has_entry(path("environ").as_c_str(), name, value))
}

/// Searches a file of `NAME=VALUE` entries, each ended by a NUL, a piece at a time.
fn has_entry(path: &CStr, name: &str, value: &str) -> bool {
    let Ok(file) = Descriptor::open(libc::AT_FDCWD, path, libc::O_RDONLY) else { return false };
    let wanted = || name.bytes().chain([b'=']).chain(value.bytes()).chain([0]);
    // What the current entry has yet to match, unless it differs already.
    let mut rest = Some(wanted());
    let mut piece = [0u8; 4096];
    // SAFETY: the buffer has that much room.
    let read =
        |piece: &mut [u8]| errno::checked(|| unsafe { libc::read(file.0, piece.as_mut_ptr().cast(), piece.len()) });
    while let Ok(length @ 1..) = read(&mut piece) {
        for &byte in &piece[..length] {
            rest = rest.and_then(|mut rest| (rest.next() == Some(byte)).then_some(rest));
            if byte == 0 && rest.replace(wanted()).is_some() {
                return true;
            }
        }
    }
    false
}
