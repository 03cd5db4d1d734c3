//! Runs a piece of work in a fresh process, where its memory figures are its own and a crash is only a result.

use crate::system::preload::{self, Preload};
use anyhow::{Context, Result, anyhow};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::process::{Command, ExitCode, Stdio};

pub trait Task: Serialize + DeserializeOwned {
    /// The hidden command that calls [`serve`] for this type.
    const COMMAND: &str;
    type Output: Serialize + DeserializeOwned;

    fn run_here(self) -> Result<Self::Output>;

    /// The worker's malloc is the system's, and both heaps have their defaults, whatever this process was started with.
    fn run_apart(&self) -> Result<Self::Output> {
        let mut worker = Command::new(std::env::current_exe().context("cannot find this program to start it again")?);
        for (name, _) in std::env::vars_os() {
            let upper = name.to_string_lossy().to_uppercase();
            if ["GLIBC_TUNABLES", "MALLOC_", "RDMALLOC_"].iter().any(|start| upper.starts_with(start)) {
                worker.env_remove(name);
            }
        }
        // A site's other preloads, such as a shim for verbs, are part of what is being tested.
        let is_kept = |other: &Preload| !other.competes && !preload::is_rdmalloc(other.library.as_ref());
        let others = preload::preloads().into_iter().filter(|other| other.named_in == "LD_PRELOAD" && other.loaded);
        worker.env("LD_PRELOAD", others.filter(is_kept).map(|other| other.library).collect::<Vec<_>>().join(":"));
        worker.args([Self::COMMAND, &serde_json::to_string(self)?]).stderr(Stdio::inherit());
        let output = worker.output().context("cannot start a worker process")?;
        // A verbs provider may have printed something first.
        let answer = output.stdout.trim_ascii_end().rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
        match serde_json::from_slice::<Result<Self::Output, String>>(answer) {
            Ok(outcome) if output.status.success() => outcome.map_err(|error| anyhow!(error)),
            _ => Err(anyhow!("its process ended with {}", output.status)),
        }
    }
}

pub fn serve<T: Task>(task: &str) -> Result<ExitCode> {
    let outcome = serde_json::from_str::<T>(task)?.run_here().map_err(|error| format!("{error:#}"));
    println!("\n{}", serde_json::to_string(&outcome)?);
    Ok(ExitCode::SUCCESS)
}
