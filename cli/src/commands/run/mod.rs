//! `rdmalloc run`: becomes a program, with the library preloaded.

mod reach;
mod stack;

use crate::system::preload;
use crate::terminal::warn;
use anyhow::{Context, Result, ensure};
use clap::ValueHint;
use rdmalloc_core::os::settings::speaks_for_job;
use reach::Elf;
use stack::Stack;
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, io};

pub const EXAMPLES: &str = "\
rdmalloc run --stats -- python3 train.py
mpirun -n 64 rdmalloc run -- ./solver input.dat
srun rdmalloc run --mpi openmpi-ucx --reuse keep --stats-dir stats -- ./solver";

#[derive(clap::Args)]
pub struct Arguments {
    /// Turn this MPI stack's own registration cache off, and rdmalloc's on
    #[arg(long, value_name = "STACK", ignore_case = true)]
    mpi: Option<Stack>,
    /// What becomes of memory that is freed while registered (RDMALLOC_REUSE)
    #[arg(long, value_name = "POLICY", ignore_case = true, value_parser = ["revoke", "keep"])]
    reuse: Option<String>,
    /// What to do with other code's verbs calls (RDMALLOC_VERBS)
    #[arg(long, value_name = "MODE", ignore_case = true, value_parser = ["watch", "cache", "off"], conflicts_with = "mpi")]
    verbs: Option<String>,
    /// Print a summary at exit (RDMALLOC_STATS)
    #[arg(long)]
    stats: bool,
    /// Write each process's statistics to this folder, for `rdmalloc report` (RDMALLOC_STATS_DIR)
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    stats_dir: Option<PathBuf>,
    /// Keep the preload from the programs that PROGRAM starts (RDMALLOC_CHILDREN)
    #[arg(long)]
    no_children: bool,
    /// The library to preload [default: the one that came with this program]
    #[arg(long, value_name = "FILE")]
    library: Option<PathBuf>,
    /// Print the variables that would be set, and run nothing
    #[arg(long)]
    dry_run: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM", value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

type Variables = Vec<(&'static str, OsString)>;

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    let library = match &arguments.library {
        Some(path) => path.canonicalize().with_context(|| format!("cannot use the library {}", path.display()))?,
        None => preload::find_library()?,
    };
    let elf = Elf::read(&library).filter(|elf| elf.is_shared_object);
    let elf = elf.with_context(|| format!("{} is not a shared library that can be read", library.display()))?;
    let variables = [preloading(&library)?, settings(arguments)?].concat();
    let program = &arguments.command[0];

    let mut warnings = Vec::from_iter(reach::obstacle(program, &elf));
    for other in preload::preloads().iter().filter(|other| other.competes) {
        warnings.push(format!("{} in {} has a malloc too, which rdmalloc's now hides", other.library, other.named_in));
    }
    warnings.into_iter().filter(|_| speaks_for_job()).for_each(warn);
    if arguments.dry_run {
        variables.iter().for_each(|(name, value)| println!("{name}={}", value.display()));
        return Ok(ExitCode::SUCCESS);
    }
    let error = Command::new(program).args(&arguments.command[1..]).envs(variables).exec();
    crate::print_error(format_args!("cannot run {}: {error}", program.display()));
    // As a shell would.
    Ok(ExitCode::from(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }))
}

/// Puts the library first, since the first malloc wins, and keeps the others.
fn preloading(library: &Path) -> Result<Variables> {
    let mut variables = Variables::new();
    let mut ours = library.as_os_str();
    let is_one_entry = |path: &OsStr| preload::entries(path).eq([path]);
    if !is_one_entry(ours) {
        // LD_PRELOAD has no quoting, but the search path may hold spaces.
        let (folder, name) = library.parent().zip(library.file_name()).context("the library has no name")?;
        let splits = folder.as_os_str().as_encoded_bytes().iter().any(|byte| b":;".contains(byte));
        ensure!(
            !splits && is_one_entry(name),
            "the loader would split the path {}; move the library",
            library.display()
        );
        let inherited = env::var_os("LD_LIBRARY_PATH").filter(|path| !path.is_empty());
        let folders: Vec<_> = [folder.as_os_str()].into_iter().chain(inherited.as_deref()).collect();
        variables.push(("LD_LIBRARY_PATH", folders.join(OsStr::new(":"))));
        ours = name;
    }
    let inherited = env::var_os("LD_PRELOAD").unwrap_or_default();
    let others = preload::entries(&inherited).filter(|entry| !preload::is_rdmalloc(entry));
    variables.push(("LD_PRELOAD", [ours].into_iter().chain(others).collect::<Vec<_>>().join(OsStr::new(":"))));
    Ok(variables)
}

fn settings(arguments: &Arguments) -> Result<Variables> {
    let stats_dir = arguments.stats_dir.as_ref().map(std::path::absolute).transpose().context("--stats-dir")?;
    let own = [
        ("RDMALLOC_VERBS", arguments.mpi.map(|_| "cache").or(arguments.verbs.as_deref()).map(OsString::from)),
        ("RDMALLOC_REUSE", arguments.reuse.clone().map(OsString::from)),
        ("RDMALLOC_STATS", arguments.stats.then(|| "on".into())),
        ("RDMALLOC_STATS_DIR", stats_dir.map(OsString::from)),
        ("RDMALLOC_CHILDREN", arguments.no_children.then(|| "off".into())),
    ];
    let stack = arguments.mpi.into_iter().flat_map(Stack::cache_off).map(|(name, value)| (name, value.into()));
    Ok(stack.chain(own.into_iter().filter_map(|(name, value)| Some((name, value?)))).collect())
}
