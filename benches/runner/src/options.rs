//! The command line.

use clap::{Parser, ValueEnum};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Suite {
    /// Time and memory beside other allocators
    Malloc,
    /// The registration cache beside other caches, on io_uring
    Cache,
    /// Registrations counted on Soft-RoCE, in a guest
    Softroce,
}

/// Measures rdmalloc beside its peers. `make bench-build` builds all that it runs.
#[derive(Parser)]
#[command(after_help = format!("Workloads: {}", crate::suites::workload_names().join(" ")))]
pub struct Options {
    /// [default: all three; with --workloads, malloc and cache]
    suites: Vec<Suite>,

    /// Only these workloads or scenarios
    #[arg(short, long, value_delimiter = ',', value_name = "NAME,...")]
    pub workloads: Vec<String>,

    /// Only these, of rdmalloc, mimalloc, snmalloc, jemalloc, tcmalloc, gperftools and glibc
    #[arg(short, long, value_delimiter = ',', value_name = "NAME,...")]
    pub allocators: Vec<String>,

    /// [default: 9 for malloc, up to 7 for cache]
    #[arg(short, long, value_parser = clap::value_parser!(u16).range(1..))]
    pub rounds: Option<u16>,

    /// How much work the malloc workloads do
    #[arg(short, long, default_value_t = 1.0, value_parser = positive)]
    pub scale: f64,

    /// One more rdmalloc: a saved build, the librdmalloc.so at PATH, or this build with other settings
    #[arg(long, value_name = "NAME[=PATH][,VARIABLE=VALUE]...")]
    pub also: Vec<String>,

    /// Keep a copy of this build for --also, and run nothing
    #[arg(long, value_name = "NAME", exclusive = true)]
    pub save: Option<String>,

    /// Run one workload once, on the first allocator, under a tool such as 'perf record'
    #[arg(long, value_name = "COMMAND", requires = "workloads")]
    pub under: Option<String>,

    /// Rewrite the tables of docs/benchmarks.md, and docs/charts
    #[arg(long, conflicts_with_all = ["workloads", "allocators", "scale", "also"])]
    pub publish: bool,
}

impl Options {
    pub fn suites(&self) -> Vec<Suite> {
        match (self.suites.is_empty(), self.workloads.is_empty()) {
            (false, _) => self.suites.clone(),
            (true, true) => Suite::value_variants().to_vec(),
            (true, false) => vec![Suite::Malloc, Suite::Cache],
        }
    }

    pub fn wants(&self, workload: &str) -> bool {
        self.workloads.is_empty() || self.workloads.iter().any(|name| name == workload)
    }
}

fn positive(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|&scale: &f64| scale > 0.0 && scale.is_finite()).ok_or("not a positive number")
}
