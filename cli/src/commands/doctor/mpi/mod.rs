//! `rdmalloc doctor --mpi`: is this site's MPI at risk, and what should it run?
//!
//! test.c is built and started (`job`) under glibc and in each mode. What it prints (`figures`) becomes a table and
//! findings (`verdict`).

mod figures;
mod job;
mod verdict;

use super::finding::Finding;
use crate::system::preload;
use crate::terminal::Progress;
use anyhow::Result;
use figures::Registrar;
use job::{Job, Mode};
use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;
pub use verdict::{Row, table};

#[derive(clap::Args)]
pub struct Options {
    /// Test the site's MPI instead: under glibc and in each mode, started with LAUNCHER
    #[arg(long, requires = "launcher", conflicts_with_all = ["stress", "device", "port", "gid_index"])]
    pub mpi: bool,
    /// The MPI library's C compiler [default: $MPICC, else the mpicc beside LAUNCHER, else mpicc]
    #[arg(long, value_name = "COMMAND", requires = "mpi")]
    mpicc: Option<OsString>,
    /// Where the test is built, for every node to read [default: the current folder]
    #[arg(long, value_name = "DIR", requires = "mpi", value_hint = clap::ValueHint::DirPath)]
    work_dir: Option<PathBuf>,
    /// The longest that one run of the test may take
    #[arg(long, value_name = "SECONDS", default_value_t = 120, requires = "mpi", value_parser = clap::value_parser!(u64).range(1..))]
    timeout: u64,
    /// The command that starts two or more ranks, best on two nodes, without a program
    #[arg(trailing_var_arg = true, requires = "mpi", value_hint = clap::ValueHint::CommandWithArguments)]
    launcher: Vec<OsString>,
}

const GLIBC: Mode = Mode { name: "glibc", variable: None, options: None };
const WATCH: Mode = Mode { name: "watch", variable: None, options: Some("") };
const AUTO: Mode = Mode { name: "--mpi auto", variable: None, options: Some("--mpi auto") };
/// Where UCX is loaded but carries nothing, its memory hooks displace libfabric's.
const WITHOUT_UCX_HOOKS: Mode = Mode { name: "auto, UCX_MEM_EVENTS=n", variable: Some("UCX_MEM_EVENTS=n"), ..AUTO };

/// The mode that turns this stack's cache off.
fn preset(library: &str, registrar: Registrar) -> Option<Mode> {
    let options = match registrar {
        Registrar::Ucx => "--mpi openmpi-ucx --reuse keep",
        Registrar::Libfabric if library.starts_with("Open MPI") => "--mpi openmpi-ofi --reuse keep",
        Registrar::Libfabric => "--mpi mvapich --reuse keep",
        Registrar::Other => return None,
    };
    Some(Mode { name: options, variable: None, options: Some(options) })
}

impl Options {
    fn compiler(&self) -> OsString {
        let beside_launcher = || {
            let launcher = PathBuf::from(&self.launcher[0]);
            Some(launcher.with_file_name("mpicc")).filter(|path| launcher.components().count() > 1 && path.is_file())
        };
        let named = self.mpicc.clone().or_else(|| env::var_os("MPICC").filter(|name| !name.is_empty()));
        named.or_else(|| beside_launcher().map(OsString::from)).unwrap_or("mpicc".into())
    }
}

pub fn examine(options: &Options) -> Result<(Vec<Row>, Vec<Finding>)> {
    preload::find_library()?;
    let progress = Progress::new(6);
    progress.show(0, "building the test");
    let parent = options.work_dir.clone().unwrap_or(".".into());
    let job = Job::build(&options.compiler(), &parent, &options.launcher, Duration::from_secs(options.timeout))?;

    progress.show(1, GLIBC.name);
    let (started, outcome) = job.run_first(GLIBC)?;
    let mut rows = vec![Row { mode: GLIBC, outcome }];
    let add = |rows: &mut Vec<Row>, mode: Mode| {
        progress.show(rows.len() + 1, mode.name);
        job.run(mode).map(|outcome| rows.push(Row { mode, outcome }))
    };
    add(&mut rows, WATCH)?;
    add(&mut rows, AUTO)?;
    let registrar = rows.iter().find_map(Row::figures).map_or(Registrar::Other, |figures| figures.registrar);
    if registrar == Registrar::Libfabric && rows.last().and_then(Row::figures).is_some_and(|auto| auto.mapped.wrong > 0)
    {
        add(&mut rows, WITHOUT_UCX_HOOKS)?;
    }
    if let Some(preset) = preset(&started.library, registrar) {
        add(&mut rows, preset)?;
    }
    let findings = verdict::findings(&started, &rows, &options.launcher);
    Ok((rows, findings))
}
