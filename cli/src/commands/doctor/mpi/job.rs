//! Builds the test with the site's compiler, and starts it with the site's launcher.

use super::figures::{Figures, Started};
use crate::problem::Problem;
use crate::system::bounded::{self, Ended};
use crate::system::{preload, search_path};
use anyhow::{Context, Result, bail};
use rdmalloc_core::os::settings;
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

const SOURCE: &str = include_str!("test.c");
/// A short limit is meant for a job that hangs, and must not cut a slow compiler off.
const LEAST_TIME_TO_COMPILE: Duration = Duration::from_secs(30);

/// One way to run the ranks: the words between the launcher and the program.
#[derive(Clone, Copy, PartialEq)]
pub struct Mode {
    pub name: &'static str,
    pub variable: Option<&'static str>,
    /// Those of `rdmalloc run`, or `None` for the system's malloc.
    pub options: Option<&'static str>,
}

impl Mode {
    pub fn words(&self, rdmalloc: &OsStr) -> Vec<OsString> {
        let variable = self.variable.into_iter().flat_map(|variable| ["env", variable]).map(OsString::from);
        let run = self.options.into_iter().flat_map(|options| {
            let rest = ["run"].into_iter().chain(options.split_whitespace()).chain(["--"]);
            [rdmalloc.into()].into_iter().chain(rest.map(OsString::from))
        });
        variable.chain(run).collect()
    }
}

/// A job that fails is a result too: wrong bytes can crash or hang a program.
pub type Outcome = Result<Figures, String>;

/// The test, in a folder that is removed with it.
pub struct Job<'a> {
    folder: PathBuf,
    launcher: &'a [OsString],
    limit: Duration,
}

impl<'a> Job<'a> {
    pub fn build(compiler: &OsStr, parent: &Path, launcher: &'a [OsString], limit: Duration) -> Result<Self> {
        let folder = std::path::absolute(parent)?.join(format!("rdmalloc-doctor.{}", std::process::id()));
        fs::DirBuilder::new().mode(0o755).create(&folder).map_err(|error| {
            let cure = "Name a folder that every node can read with --work-dir.";
            Problem::new(format!("cannot make {}: {error}", folder.display()), cure)
        })?;
        let job = Self { folder, launcher, limit };
        fs::write(job.folder.join("test.c"), SOURCE).context("cannot write the test")?;

        // MPICC often holds options too.
        let is_one_word = Path::new(compiler).is_file();
        let text = compiler.to_string_lossy();
        let words: Vec<&OsStr> =
            if is_one_word { vec![compiler] } else { text.split_whitespace().map(OsStr::new).collect() };
        let mut command = Command::new(words.first().context("--mpicc names no compiler")?);
        // Without built-ins, the compiler cannot drop or merge the test's calls to malloc.
        command.args(&words[1..]).args(["-O2", "-fno-builtin", "-rdynamic", "-o"]);
        command.args([job.program(), job.folder.join("test.c")]).arg("-ldl");
        // Some wrappers, such as that of conda-forge's MPICH, leave the loader to find their library by itself.
        if let Some(libraries) = libraries_beside(words[0]) {
            command.args(["-Xlinker", "-rpath", "-Xlinker"]).arg(libraries);
        }
        let limit = limit.max(LEAST_TIME_TO_COMPILE);
        let cure = "Load the MPI library's module, or name its C compiler with --mpicc.";
        let ended =
            bounded::run(&mut command, limit, &job.log()).map_err(|error| Problem::new(format!("{error:#}"), cure))?;
        if !ended.succeeded() || !job.program().is_file() {
            bail!(
                "{text} did not build the test: it {}. If it lacks its own compiler, set OMPI_CC=cc or MPICH_CC=cc. {}",
                ending(&ended, limit),
                ended.last_words()
            );
        }
        Ok(job)
    }

    fn program(&self) -> PathBuf {
        self.folder.join("test")
    }

    fn log(&self) -> PathBuf {
        self.folder.join("output")
    }

    /// The first run, which shows whether the launcher works at all.
    pub fn run_first(&self, mode: Mode) -> Result<(Started, Outcome)> {
        let (ended, launcher) = (self.launch(mode)?, self.launcher[0].display());
        let Some(started) = Started::find(&ended.output) else {
            let queue =
                if ended.status.is_none() { "If it waited in a queue, run it inside an allocation. " } else { "" };
            bail!(
                "the launcher {launcher} {} before the test had started. {queue}Give the launcher and its options without \
                 a program, and check that every node can read {}. {}",
                ending(&ended, self.limit),
                self.folder.parent().unwrap_or(&self.folder).display(),
                ended.last_words()
            );
        };
        if started.ranks < 2 {
            let cure = "Ask the launcher for two or more, and check that it and --mpicc belong to the same MPI.";
            bail!(Problem::new("the test ran as a job of one rank", cure));
        }
        Ok((started, self.outcome(mode, &ended)?))
    }

    pub fn run(&self, mode: Mode) -> Result<Outcome> {
        self.outcome(mode, &self.launch(mode)?)
    }

    fn launch(&self, mode: Mode) -> Result<Ended> {
        let rdmalloc = env::current_exe().context("cannot find this program to start it again")?;
        let mut command = Command::new(&self.launcher[0]);
        command.args(&self.launcher[1..]).args(mode.words(rdmalloc.as_os_str())).arg(self.program());
        withhold_rdmalloc(&mut command);
        bounded::run(&mut command, self.limit, &self.log())
    }

    fn outcome(&self, mode: Mode, ended: &Ended) -> Result<Outcome> {
        let figures = Figures::find(&ended.output).filter(|_| ended.succeeded());
        if figures.as_ref().is_some_and(|figures| figures.rdmalloc_is_live != mode.options.is_some()) {
            let cure = "Leave any preload out of the launcher's options, and have the compiler link dynamically, without \
                        another malloc.";
            bail!(Problem::new(format!("the ranks did not get the malloc that was meant ({})", mode.name), cure));
        }
        let stage = match Started::find(&ended.output) {
            Some(_) => "",
            None => {
                " before the test had started. It may have waited in a queue, or some node cannot read this program"
            }
        };
        Ok(figures.ok_or_else(|| format!("the job {}{stage}. {}", ending(ended, self.limit), ended.last_words())))
    }
}

impl Drop for Job<'_> {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.folder);
    }
}

/// The folder of the MPI library that is installed with this compiler.
fn libraries_beside(compiler: &OsStr) -> Option<PathBuf> {
    let folder = search_path(compiler)?.with_file_name("../lib").canonicalize().ok()?;
    folder.join("libmpi.so").exists().then_some(folder)
}

fn ending(ended: &Ended, limit: Duration) -> String {
    match ended.status {
        Some(status) => format!("ended with {status}"),
        None => format!("timed out after {} s (--timeout) and was stopped", limit.as_secs()),
    }
}

/// Each mode is to be what its name says, whatever this process was started with.
fn withhold_rdmalloc(command: &mut Command) {
    for (name, _) in env::vars_os().filter(|(name, _)| settings::is_meant_as_setting(name.as_encoded_bytes())) {
        command.env_remove(name);
    }
    if let Some(list) = env::var_os("LD_PRELOAD") {
        let others: Vec<_> = preload::entries(&list).filter(|entry| !preload::is_rdmalloc(entry)).collect();
        command.env("LD_PRELOAD", others.join(OsStr::new(":")));
    }
}
