//! `rdmalloc run`: becomes a program, with the library preloaded.

mod reach;
mod stack;

use crate::system::{forwarder, preload};
use crate::terminal::warn;
use anyhow::{Context, Result, ensure};
use clap::ValueHint;
use rdmalloc_core::os::settings::{CHILDREN, REUSE, VERBS, speaks_for_job};
use reach::Elf;
use stack::Stack;
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, io};

pub const EXAMPLES: &str = "\
rdmalloc run --stats -- python3 train.py
mpirun -n 64 rdmalloc run --mpi auto -- ./solver input.dat
srun rdmalloc run --mpi auto --stats-dir stats -- ./solver";

#[derive(clap::Args)]
pub struct Arguments {
    /// Serve an MPI library's registrations from rdmalloc's cache. A remote key then outlives ibv_dereg_mr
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

impl Arguments {
    fn verbs_mode(&self) -> Option<&str> {
        self.mpi.map(|_| "cache").or(self.verbs.as_deref())
    }
}

type Variables = Vec<(&'static str, OsString)>;

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    let library = match &arguments.library {
        Some(path) => path.canonicalize().with_context(|| format!("cannot use the library {}", path.display()))?,
        None => preload::find_library()?,
    };
    let elf = Elf::read(&library).filter(|elf| elf.is_shared_object);
    let elf = elf.with_context(|| format!("{} is not a shared library that can be read", library.display()))?;
    let mut warnings = warnings(arguments, &elf);
    let forwarder = forwarder(arguments, &mut warnings);
    let variables = [preloading(&library, forwarder)?, settings(arguments)?].concat();
    warnings.into_iter().filter(|_| speaks_for_job()).for_each(warn);
    if arguments.dry_run {
        variables.iter().for_each(|(name, value)| println!("{name}={}", value.display()));
        return Ok(ExitCode::SUCCESS);
    }
    let program = &arguments.command[0];
    let error = Command::new(program).args(&arguments.command[1..]).envs(variables).exec();
    crate::print_error(format_args!("cannot run {}: {error}", program.display()));
    // As a shell would.
    Ok(ExitCode::from(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }))
}

fn warnings(arguments: &Arguments, library: &Elf) -> Vec<String> {
    let program = &arguments.command[0];
    let mut warnings = Vec::from_iter(reach::obstacle(program, library));
    for other in preload::preloads().iter().filter(|other| other.competes) {
        warnings.push(format!("{} in {} has a malloc too, which rdmalloc's now hides", other.library, other.named_in));
    }
    let turns_cache_off = arguments.mpi.is_some_and(Stack::turns_cache_off);
    if (arguments.no_children || CHILDREN.is("off")) && reach::is_wrapper(program) {
        let cache = if turns_cache_off { ", and so with no registration cache at all" } else { "" };
        warnings.push(format!(
            "with --no-children, the programs that {} starts run without rdmalloc{cache}. Put `rdmalloc run` on the \
             line that starts the real program.",
            program.display()
        ));
    }
    if turns_cache_off && arguments.reuse.is_none() && REUSE.is("auto") {
        let text = "with the stack's cache off and no --reuse, every new buffer is registered anew, which costs more \
                    registrations than under glibc. Use --mpi auto, or add --reuse keep.";
        warnings.push(text.into());
    }
    warnings
}

/// The forwarder's folder, unless verbs calls are to be left alone.
fn forwarder(arguments: &Arguments, warnings: &mut Vec<String>) -> Option<PathBuf> {
    let mode_is = |word| arguments.verbs_mode().map_or(VERBS.is(word), |mode| mode.eq_ignore_ascii_case(word));
    if mode_is("off") {
        return None;
    }
    forwarder::installed().or_else(|| {
        if arguments.dry_run {
            // The printed variables may be pasted into a script for hosts that lack such a folder.
            eprintln!("rdmalloc: a real run also makes a forwarder for libibverbs.so, and puts it on LD_LIBRARY_PATH");
            return None;
        }
        let made = forwarder::make_for_user();
        if let Some(error) = made.as_ref().err().filter(|_| mode_is("cache")) {
            warnings.push(format!("a library that loads libibverbs with dlopen cannot be served: {error:#}"));
        }
        made.ok()
    })
}

/// Puts the library first, since the first malloc wins, and keeps the others.
fn preloading(library: &Path, forwarder: Option<PathBuf>) -> Result<Variables> {
    let mut variables = Variables::new();
    let mut folders = Vec::from_iter(forwarder);
    let mut ours = library.as_os_str();
    let is_one_entry = |path: &OsStr| preload::entries(path).eq([path]);
    if !is_one_entry(ours) {
        // LD_PRELOAD has no quoting, but the search path may hold spaces.
        let (folder, name) = library.parent().zip(library.file_name()).context("the library has no name")?;
        ensure!(
            forwarder::fits_search_path(folder) && is_one_entry(name),
            "the loader would split the path {}; move the library",
            library.display()
        );
        folders.push(folder.into());
        ours = name;
    }
    if !folders.is_empty() {
        let inherited = env::var_os("LD_LIBRARY_PATH").filter(|path| !path.is_empty());
        let others = inherited.iter().flat_map(env::split_paths).filter(|other| !folders.contains(other));
        variables.push(("LD_LIBRARY_PATH", env::join_paths(folders.iter().cloned().chain(others))?));
    }
    let inherited = env::var_os("LD_PRELOAD").unwrap_or_default();
    let others = preload::entries(&inherited).filter(|entry| !preload::is_rdmalloc(entry));
    variables.push(("LD_PRELOAD", [ours].into_iter().chain(others).collect::<Vec<_>>().join(OsStr::new(":"))));
    Ok(variables)
}

fn settings(arguments: &Arguments) -> Result<Variables> {
    let stats_dir = arguments.stats_dir.as_ref().map(std::path::absolute).transpose().context("--stats-dir")?;
    let own = [
        ("RDMALLOC_VERBS", arguments.verbs_mode().map(OsString::from)),
        ("RDMALLOC_REUSE", arguments.reuse.clone().map(OsString::from)),
        ("RDMALLOC_STATS", arguments.stats.then(|| "on".into())),
        ("RDMALLOC_STATS_DIR", stats_dir.map(OsString::from)),
        ("RDMALLOC_CHILDREN", arguments.no_children.then(|| "off".into())),
    ];
    let stack = arguments.mpi.into_iter().flat_map(Stack::switches).map(|(name, value)| (name, value.into()));
    Ok(stack.chain(own.into_iter().filter_map(|(name, value)| Some((name, value?)))).collect())
}
