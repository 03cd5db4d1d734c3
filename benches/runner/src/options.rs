//! The command line.

use clap::{Parser, ValueEnum};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Suite {
    /// Arrays, solvers and scientific applications, beside other allocators
    Numerical,
    /// General workloads, beside other allocators
    Malloc,
    /// Three patterns that public allocator benchmarks stress, beside other allocators
    Patterns,
    /// The registration cache beside other caches, on io_uring
    Cache,
    /// Registrations counted on Soft-RoCE, in a guest
    Softroce,
}

/// Measures rdmalloc beside its peers. `make bench-build` builds all that it runs.
#[derive(Parser)]
#[command(after_help = format!("Workloads: {}", crate::suites::workload_names().join(" ")))]
pub struct Options {
    /// [default: all; with --workloads, all but softroce]
    suites: Vec<Suite>,

    /// Only these workloads or scenarios
    #[arg(short, long, value_delimiter = ',', value_name = "NAME,...")]
    pub workloads: Vec<String>,

    /// Only these, of rdmalloc, mimalloc, snmalloc, jemalloc, tcmalloc, gperftools and glibc
    #[arg(short, long, value_delimiter = ',', value_name = "NAME,...")]
    pub allocators: Vec<String>,

    /// [default: 9, and up to 7 for cache]
    #[arg(short, long, value_parser = clap::value_parser!(u16).range(1..))]
    pub rounds: Option<u16>,

    /// How much work the workloads do, outside the cache's suites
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
        if !self.suites.is_empty() {
            return self.suites.clone();
        }
        let all = Suite::value_variants().iter().copied();
        all.filter(|&suite| self.workloads.is_empty() || suite != Suite::Softroce).collect()
    }

    pub fn wants(&self, workload: &str) -> bool {
        self.workloads.is_empty() || self.workloads.iter().any(|name| name == workload)
    }
}

fn positive(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|&scale: &f64| scale > 0.0 && scale.is_finite()).ok_or("not a positive number")
}
