//! Proof of which allocator is live. A preload can fail quietly, and glibc is then measured in its name.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::{Allocator, Invocation};

const FAMILY: [&str; 4] = ["malloc", "calloc", "realloc", "free"];

impl Invocation {
    /// Runs the program, and asks the loader where it bound the malloc family.
    pub fn prove_preloaded(&self, allocator: &Allocator) -> Result<()> {
        let traced = self.clone().env("LD_DEBUG", "bindings").env("LD_BIND_NOW", "1");
        let log = traced.command().output().with_context(|| format!("cannot run {self}"))?.stderr;
        let library = allocator.library.as_deref().unwrap_or(Path::new("libc.so.6"));
        check_bindings(&String::from_utf8_lossy(&log), self.program(), library)
            .with_context(|| format!("{} is not live in {self}", allocator.name))
    }

    /// Asks the collections workload what its global allocator is.
    pub fn prove_linked(&self, allocator: &Allocator) -> Result<()> {
        let answer = Self::new(self.program()).with_settings_of(allocator).arg("--allocator").output()?;
        let expected = if allocator.is_ours() { "rdmalloc" } else { &allocator.name };
        ensure!(answer.contains(expected), "{} runs on {}, not on {expected}", self.program(), answer.trim());
        Ok(())
    }
}

/// From ``binding file FROM [0] to TO [0]: normal symbol `NAME' [VERSION]``.
fn binding(line: &str) -> Option<(&str, &str, &str)> {
    let (from, rest) = line.split_once("binding file ")?.1.split_once(" [0] to ")?;
    let (to, rest) = rest.split_once(" [0]: normal symbol `")?;
    Some((from, to, rest.split_once('\'')?.0))
}

fn check_bindings(log: &str, program: &str, library: &Path) -> Result<()> {
    let is_library = |file: &str| Path::new(file).ends_with(library);
    let mut bound = false;
    for (from, to, symbol) in log.lines().filter_map(binding).filter(|(_, _, symbol)| FAMILY.contains(symbol)) {
        // An allocator may look up glibc's functions. A program at a fixed address lends its PLT to its libraries.
        ensure!(is_library(to) || is_library(from) || to == program, "{from} takes {symbol} from {to}");
        bound |= symbol == "malloc" && is_library(to);
    }
    ensure!(bound, "nothing takes malloc from {}", library.display());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(bindings: &[(&str, &str)]) -> Result<(), String> {
        let line =
            |(to, name): &(&str, &str)| format!(" 7:\tbinding file app [0] to {to} [0]: normal symbol `{name}'\n");
        let log: String = bindings.iter().map(line).collect();
        check_bindings(&log, "app", Path::new("/peer.so")).map_err(|error| error.to_string())
    }

    #[test]
    fn the_whole_family_must_come_from_the_library() {
        assert_eq!(check(&[("/peer.so", "malloc"), ("/peer.so", "free"), ("/libc.so.6", "puts")]), Ok(()));
        assert_eq!(
            check(&[("/peer.so", "malloc"), ("/libc.so.6", "realloc")]).unwrap_err(),
            "app takes realloc from /libc.so.6"
        );
        assert_eq!(check(&[]).unwrap_err(), "nothing takes malloc from /peer.so");
    }
}
