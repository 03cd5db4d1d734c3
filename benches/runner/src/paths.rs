//! Where `bench.mk` leaves things.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

pub struct Paths {
    /// The source tree.
    pub root: PathBuf,
    /// Cargo's products.
    pub release: PathBuf,
    /// The C programs, the charts and saved builds.
    pub built: PathBuf,
    pub peers: PathBuf,
}

impl Paths {
    pub fn find() -> Result<Self> {
        let program = std::env::current_exe()?;
        let target = program.ancestors().nth(2).context("this program must stay in the target folder")?;
        let built = target.join("bench");
        ensure!(built.join("peers").exists(), "nothing is built in {}: run `make bench-build`", built.display());
        Ok(Self {
            root: Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize()?,
            release: target.join("release"),
            peers: built.join("peers").canonicalize()?,
            built,
        })
    }
}
