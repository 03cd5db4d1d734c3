//! Reads every file in a folder.

use super::process::{NEWEST_VERSION, Process, Unreadable};
use crate::terminal::Progress;
use anyhow::{Context, Result, bail};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fs, io, thread};

/// A shared file system answers slowly, but answers many at once.
const READERS: usize = 8;
/// Far above any statistics file, and below the core dump that may lie beside it.
const LARGEST_FILE: u64 = 16 << 20;

#[derive(serde::Serialize)]
pub struct Skipped {
    pub name: String,
    pub reason: String,
}

impl Skipped {
    /// The rank, if the file is named as one of this job's: `JOB_HOST_rankN_pidN.json`.
    pub fn rank_in(&self, job: Option<&str>) -> Option<u32> {
        let name = self.name.rsplit('/').next()?;
        let letters = |text: &str| text.replace('ƒ', "f").replace(|c: char| !c.is_ascii_alphanumeric(), "");
        let is_of_job = letters(name.split('_').next()?) == letters(job.unwrap_or(super::runs::NO_JOB));
        name.split('_').find_map(|part| part.strip_prefix("rank")?.parse().ok()).filter(|_| is_of_job)
    }
}

pub fn read(folder: &Path) -> Result<(Vec<Process>, Vec<Skipped>)> {
    let paths = list(folder).with_context(|| format!("cannot read the folder {}", folder.display()))?;
    let (mut processes, mut skipped) = (Vec::new(), Vec::new());
    for (path, result) in paths.iter().zip(read_all(&paths)) {
        let name = path.display().to_string();
        match result {
            Ok(process) => processes.push(process),
            Err(Unreadable::Other(reason)) => skipped.push(Skipped { name, reason }),
            Err(Unreadable::Newer { version }) => bail!(
                "{name} has format version {version}, and rdmalloc {} reads up to version {NEWEST_VERSION}. Use the \
                 rdmalloc program that came with the library that wrote it.",
                env!("CARGO_PKG_VERSION")
            ),
        }
    }
    Ok((processes, skipped))
}

/// Leaves out hidden files, among them those that a running job is writing.
fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| path.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b".")));
    paths.sort();
    Ok(paths)
}

fn read_all(paths: &[PathBuf]) -> Vec<Result<Process, Unreadable>> {
    let (progress, done) = (Progress::new(paths.len()), AtomicUsize::new(0));
    let read = |path: &PathBuf| {
        // Relaxed: the count is only shown.
        let step = done.fetch_add(1, Ordering::Relaxed);
        if step % 100 == 99 {
            progress.show(step, "reading files");
        }
        read_file(path)
    };
    thread::scope(|scope| {
        let shares = paths.chunks(paths.len().div_ceil(READERS).max(1));
        let readers: Vec<_> = shares.map(|share| scope.spawn(|| share.iter().map(read).collect::<Vec<_>>())).collect();
        readers.into_iter().flat_map(|reader| reader.join().expect("a reader does not panic")).collect()
    })
}

fn read_file(path: &Path) -> Result<Process, Unreadable> {
    let unreadable = |error: io::Error| Unreadable::Other(error.to_string());
    let metadata = fs::metadata(path).map_err(unreadable)?;
    if !metadata.is_file() {
        return Err(Unreadable::Other("it is not a regular file".into()));
    }
    if metadata.len() > LARGEST_FILE {
        return Err(Unreadable::Other("it is too large to be an rdmalloc statistics file".into()));
    }
    Process::parse(&fs::read(path).map_err(unreadable)?)
}
