//! Makes `dlopen("libibverbs.so")` find rdmalloc's verbs calls, for callers such as MVAPICH2 and NCCL.
//!
//! A look-up through a handle searches that library and then its dependencies, and passes a preload by. The forwarder is
//! an empty `libibverbs.so` that depends on rdmalloc and then on the real library, in a folder of its own that goes first
//! on `LD_LIBRARY_PATH`. Where there is no real library it fails to load, as the caller expects.

use super::empty_library;
use anyhow::{Context, Result, ensure};
use elf::abi::{DT_NEEDED, DT_RPATH};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::{env, fs};

/// From the program's folder, after `make install`.
const INSTALLED: &str = "../libexec/rdmalloc/forwarder";

/// A child may inherit the search path without the preload. The loader then takes the second file for rdmalloc, and the
/// child sees only the real library.
fn files() -> [(&'static str, Vec<u8>); 2] {
    let forwarder = [(DT_NEEDED, "librdmalloc.so.0"), (DT_NEEDED, "libibverbs.so.1"), (DT_RPATH, "$ORIGIN/absent")];
    [("absent/librdmalloc.so.0", empty_library::image(&[])), ("libibverbs.so", empty_library::image(&forwarder))]
}

/// Many ranks may do this at once, so each file appears whole.
pub fn write(folder: &Path) -> Result<()> {
    for (name, content) in files() {
        let path = folder.join(name);
        if fs::read(&path).is_ok_and(|present| present == content) {
            continue;
        }
        // Hosts that share the folder may have the same process ids.
        let draft = path.with_extension(format!("{}.{}", std::process::id(), rdmalloc_core::os::clock::wall()));
        let made = fs::DirBuilder::new().recursive(true).mode(0o755).create(path.parent().unwrap_or(folder));
        made.and_then(|()| fs::File::options().write(true).create_new(true).mode(0o644).open(&draft))
            .and_then(|mut file| file.write_all(&content))
            .and_then(|()| fs::rename(&draft, &path))
            .inspect_err(|_| _ = fs::remove_file(&draft))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

/// The folder that came with this program.
pub fn installed() -> Option<PathBuf> {
    env::current_exe().ok()?.with_file_name(INSTALLED).canonicalize().ok().filter(|folder| fits_search_path(folder))
}

/// For a program that Cargo built or installed: makes the folder in the user's cache, or else among temporary files.
pub fn make_for_user() -> Result<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")));
    let in_cache = cache.context("there is no home folder").and_then(|cache| make_in(&cache.join("rdmalloc")));
    in_cache.or_else(|_| make_in(&env::temp_dir().join(format!("rdmalloc-{}", user()))))
}

fn make_in(parent: &Path) -> Result<PathBuf> {
    ensure!(parent.is_absolute() && fits_search_path(parent), "{} cannot be on a search path", parent.display());
    let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(parent);
    let status = made.and_then(|()| parent.symlink_metadata()).with_context(|| parent.display().to_string())?;
    // The job would load any library that is put here.
    ensure!(status.uid() == user() && status.mode() & 0o022 == 0, "another user can write {}", parent.display());
    let folder = parent.join(format!("forwarder-{}-{}", rdmalloc_core::VERSION, env::consts::ARCH));
    write(&folder).map(|()| folder)
}

fn user() -> u32 {
    // SAFETY: no preconditions.
    unsafe { libc::geteuid() }
}

/// `LD_LIBRARY_PATH` has no quoting.
pub fn fits_search_path(folder: &Path) -> bool {
    !folder.as_os_str().as_encoded_bytes().iter().any(|byte| b":;".contains(byte))
}
