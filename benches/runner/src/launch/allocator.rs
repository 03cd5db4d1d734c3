//! The allocators under test.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::paths::Paths;

const LIBRARY: &str = "librdmalloc.so";
const COLLECTIONS: &str = "collections";
const NAMES: [&str; 7] = ["rdmalloc", "mimalloc", "snmalloc", "jemalloc", "tcmalloc", "gperftools", "glibc"];

pub struct Allocator {
    pub name: String,
    /// A peer's version, and `None` for a build of rdmalloc.
    pub peer_version: Option<String>,
    /// What to preload, and `None` for glibc.
    pub library: Option<PathBuf>,
    /// The collections workload with this allocator linked in.
    pub collections: Option<PathBuf>,
    pub settings: Vec<(String, String)>,
}

impl Allocator {
    /// Those that `--allocators` and `--also` name, builds of rdmalloc first.
    pub fn chosen(paths: &Paths, names: &[String], also: &[String]) -> Result<Vec<Self>> {
        let names = if names.is_empty() { NAMES.to_vec() } else { names.iter().map(String::as_str).collect() };
        let named = names.into_iter().map(|name| match name {
            "rdmalloc" => Self::build(name, &paths.release.join(LIBRARY)),
            _ if NAMES.contains(&name) => Self::peer(paths, name),
            _ => bail!("no allocator is called {name}; there are {}", NAMES.join(", ")),
        });
        let mut chosen =
            named.chain(also.iter().map(|text| Self::other_build(paths, text))).collect::<Result<Vec<_>>>()?;
        chosen.sort_by_key(|allocator| !allocator.is_ours());
        Ok(chosen)
    }

    pub fn save_build(paths: &Paths, name: &str) -> Result<()> {
        let folder = saved_build(paths, name);
        fs::create_dir_all(&folder)?;
        for file in [LIBRARY, COLLECTIONS] {
            fs::copy(paths.release.join(file), folder.join(file)).with_context(|| format!("cannot copy {file}"))?;
        }
        println!("Saved. Compare with it by --also {name}");
        Ok(())
    }

    pub fn is_ours(&self) -> bool {
        self.peer_version.is_none()
    }

    fn peer(paths: &Paths, name: &str) -> Result<Self> {
        let version = fs::read_to_string(paths.peers.join(format!("{name}.version")))
            .with_context(|| format!("{name} is not built: run `make bench-build`"))?;
        // Google's tcmalloc has its per-CPU caches only if glibc leaves restartable sequences to it.
        let own_rseq = (name == "tcmalloc").then(|| ("GLIBC_TUNABLES".into(), "glibc.pthread.rseq=0".into()));
        Ok(Self {
            name: name.into(),
            peer_version: Some(version.trim().into()),
            library: (name != "glibc").then(|| paths.peers.join(format!("lib{name}.so"))),
            collections: Some(paths.peers.join(format!("{COLLECTIONS}-{name}"))),
            settings: own_rseq.into_iter().collect(),
        })
    }

    fn build(name: &str, library: &Path) -> Result<Self> {
        let library = library.canonicalize().with_context(|| format!("{name} has no {}", library.display()))?;
        let collections = Some(library.with_file_name(COLLECTIONS)).filter(|program| program.exists());
        Ok(Self { name: name.into(), peer_version: None, library: Some(library), collections, settings: Vec::new() })
    }

    /// From `NAME[=PATH][,VARIABLE=VALUE]...`.
    fn other_build(paths: &Paths, text: &str) -> Result<Self> {
        let (build, settings) = text.split_once(',').unwrap_or((text, ""));
        let (name, library) = match build.split_once('=') {
            Some((name, path)) => (name, path.into()),
            None if saved_build(paths, build).exists() => (build, saved_build(paths, build).join(LIBRARY)),
            None if settings.is_empty() => bail!("no build was saved as {build}: see --save"),
            None => (build, paths.release.join(LIBRARY)),
        };
        ensure!(!NAMES.contains(&name), "--also needs another name than {name}");
        let mut allocator = Self::build(name, &library)?;
        for setting in settings.split_terminator(',') {
            let (variable, value) =
                setting.split_once('=').with_context(|| format!("{setting} is not VARIABLE=VALUE"))?;
            allocator.settings.push((variable.into(), value.into()));
        }
        Ok(allocator)
    }
}

fn saved_build(paths: &Paths, name: &str) -> PathBuf {
    paths.built.join("builds").join(name)
}
