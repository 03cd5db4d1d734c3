//! Tells whether a preload can reach a program.

use crate::system::search_path;
use elf::ElfStream;
use elf::endian::AnyEndian;
use rdmalloc_core::os::launcher::is_shell;
use std::ffi::{CString, OsStr};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// As deep as the kernel follows `#!` lines.
const MOST_INTERPRETERS: usize = 4;

pub struct Elf {
    pub is_shared_object: bool,
    has_loader: bool,
    architecture: (elf::file::Class, u16),
}

impl Elf {
    pub fn read(path: &Path) -> Option<Self> {
        let file = ElfStream::<AnyEndian, _>::open_stream(open_regular(path)?).ok()?;
        Some(Self {
            is_shared_object: file.ehdr.e_type == elf::abi::ET_DYN,
            has_loader: file.segments().iter().any(|segment| segment.p_type == elf::abi::PT_INTERP),
            architecture: (file.ehdr.class, file.ehdr.e_machine),
        })
    }
}

/// Why `library` will not be loaded into `program`, where that can be told.
pub fn obstacle(program: &OsStr, library: &Elf) -> Option<String> {
    let path =
        std::iter::successors(search_path(program), |script| interpreter(script)).take(MOST_INTERPRETERS + 1).last()?;
    let mode = path.metadata().ok()?.permissions().mode();
    let set_gid = libc::S_ISGID | libc::S_IXGRP;
    let reason = if mode & libc::S_ISUID != 0 {
        "is set-uid, so the loader ignores the preload for all but its owner"
    } else if mode & set_gid == set_gid {
        "is set-gid, so the loader ignores the preload for all but its group"
    } else if has_capabilities(&path) {
        "has file capabilities, so the loader ignores the preload for all but root"
    } else {
        let program = Elf::read(&path)?;
        let is_loader = path.file_name()?.as_bytes().starts_with(b"ld-");
        if !program.has_loader && !is_loader {
            "is statically linked, so a preload cannot reach it"
        } else if program.architecture != library.architecture {
            return Some(format!("{} is built for another architecture than the library.", path.display()));
        } else {
            return None;
        }
    };
    Some(format!("{} {reason}. Link it with librdmalloc instead.", path.display()))
}

/// Whether the program is a script, or another that may do no more than start the real one.
pub fn is_wrapper(program: &OsStr) -> bool {
    let name = Path::new(program).file_name().and_then(OsStr::to_str).unwrap_or_default();
    let starts_another = ["env", "nice", "numactl", "taskset", "time", "timeout"].contains(&name);
    starts_another
        || is_shell(name)
        || search_path(program).is_some_and(|path| open_regular(&path).is_some() && Elf::read(&path).is_none())
}

fn interpreter(script: &Path) -> Option<PathBuf> {
    let mut start = Vec::new();
    open_regular(script)?.take(256).read_to_end(&mut start).ok()?;
    let name = start.strip_prefix(b"#!")?.split(u8::is_ascii_whitespace).find(|word| !word.is_empty())?;
    Some(OsStr::from_bytes(name).into())
}

/// To open a pipe could wait for ever.
fn open_regular(path: &Path) -> Option<File> {
    path.is_file().then(|| File::open(path).ok())?
}

fn has_capabilities(path: &Path) -> bool {
    let Ok(path) = CString::new(path.as_os_str().as_bytes()) else { return false };
    // SAFETY: both names are C strings, and a size of 0 asks only for the length.
    unsafe { libc::getxattr(path.as_ptr(), c"security.capability".as_ptr(), std::ptr::null_mut(), 0) > 0 }
}
