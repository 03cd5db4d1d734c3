//! A command with its whole environment, and the figures that it prints.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fmt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::Allocator;

/// The `RDMALLOC_*` variables, which alone pass from this process to a workload.
pub fn inherited_settings() -> impl Iterator<Item = (String, String)> {
    std::env::vars_os().map(|(name, value)| (text(name), text(value))).filter(|(name, _)| name.starts_with("RDMALLOC_"))
}

fn text(word: impl AsRef<OsStr>) -> String {
    word.as_ref().to_string_lossy().into()
}

#[derive(Clone)]
pub struct Invocation {
    environment: BTreeMap<String, String>,
    words: Vec<String>,
}

impl Invocation {
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        Self { environment: inherited_settings().collect(), words: vec![text(program)] }
    }

    pub fn arg(mut self, word: impl AsRef<OsStr>) -> Self {
        self.words.push(text(word));
        self
    }

    pub fn args(self, words: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        words.into_iter().fold(self, Self::arg)
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.environment.insert(name.into(), text(value));
        self
    }

    pub fn with_settings_of(mut self, allocator: &Allocator) -> Self {
        self.environment.extend(allocator.settings.iter().cloned());
        self
    }

    pub fn preloading(self, allocator: &Allocator) -> Self {
        match &allocator.library {
            Some(library) => self.env("LD_PRELOAD", library).with_settings_of(allocator),
            None => self,
        }
    }

    /// The same environment, with `launcher` running the program.
    pub fn through(mut self, launcher: Self) -> Self {
        self.words.splice(0..0, launcher.words);
        self
    }

    pub(super) fn program(&self) -> &str {
        &self.words[0]
    }

    pub(super) fn command(&self) -> Command {
        let mut command = Command::new(self.program());
        command.args(&self.words[1..]).env_clear().envs(&self.environment).stdin(Stdio::null());
        command
    }

    /// Runs it, and returns its standard output.
    pub fn output(&self) -> Result<String> {
        let output = self.command().output().with_context(|| format!("cannot run {self}"))?;
        let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        ensure!(output.status.success(), "{self}\nended with {}:\n{stdout}{stderr}", output.status);
        Ok(stdout.into())
    }

    /// Becomes `TOOL env ... PROGRAM`, which leaves the tool itself on glibc. Returns only an error.
    pub fn exec_under(&self, tool: &str) -> anyhow::Error {
        eprintln!("{tool} {self}");
        Command::new("sh").arg("-c").arg(format!("exec {tool} {self}")).exec().into()
    }
}

/// As a shell command.
impl fmt::Display for Invocation {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("env -i")?;
        let variables = self.environment.iter().map(|(name, value)| format!("{name}={value}"));
        for word in variables.chain(self.words.iter().cloned()) {
            let plain = word.chars().all(|each| each.is_ascii_alphanumeric() || "/._-=:,".contains(each));
            if plain { write!(out, " {word}")? } else { write!(out, " '{}'", word.replace('\'', r"'\''"))? }
        }
        Ok(())
    }
}

/// The `NAME=VALUE` words of one line.
pub struct Figures(pub Vec<(String, f64)>);

impl Figures {
    pub fn parse(line: &str) -> Result<Self> {
        let figure =
            |word: &str| word.split_once('=').and_then(|(name, value)| Some((name.into(), value.parse().ok()?)));
        let figures = line.split_whitespace().map(figure).collect::<Option<Vec<_>>>();
        figures.filter(|all| !all.is_empty()).map(Self).with_context(|| format!("expected figures, and got {line:?}"))
    }

    pub fn get(&self, name: &str) -> Option<f64> {
        self.0.iter().find(|(each, _)| each == name).map(|&(_, value)| value)
    }
}
