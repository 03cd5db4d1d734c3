//! The workloads, and how each is started on an allocator.

use anyhow::Result;

use crate::launch::{Allocator, Invocation};
use crate::paths::Paths;

pub struct Workload {
    pub name: &'static str,
    program: Program,
}

#[derive(PartialEq)]
enum Program {
    C,
    Rust,
    Python,
    Sqlite,
    True,
}

pub const WORKLOADS: [Workload; 12] = [
    Workload { name: "small", program: Program::C },
    Workload { name: "live-set", program: Program::C },
    Workload { name: "phases", program: Program::C },
    Workload { name: "pipeline", program: Program::C },
    Workload { name: "server", program: Program::C },
    Workload { name: "threads", program: Program::C },
    Workload { name: "buffers", program: Program::C },
    Workload { name: "realloc", program: Program::C },
    Workload { name: "collections", program: Program::Rust },
    Workload { name: "python", program: Program::Python },
    Workload { name: "sqlite", program: Program::Sqlite },
    Workload { name: "start-up", program: Program::True },
];

/// One way to put an allocator under a workload.
pub struct Route {
    pub invocation: Invocation,
    linked: bool,
}

impl Route {
    pub fn prove(&self, allocator: &Allocator) -> Result<()> {
        if self.linked { self.invocation.prove_linked(allocator) } else { self.invocation.prove_preloaded(allocator) }
    }
}

impl Workload {
    /// Start-up has a target of its own, and stays out of the means.
    pub fn is_start_up(&self) -> bool {
        self.program == Program::True
    }

    /// How many processes one measurement is the mean of.
    pub fn processes(&self, scale: f64) -> usize {
        if self.is_start_up() { (100.0 * scale).ceil() as usize } else { 1 }
    }

    /// In Rust a peer has two, its own crate and a preload under `System`. The faster one counts.
    pub fn routes(&self, paths: &Paths, allocator: &Allocator, scale: f64) -> Vec<Route> {
        let mut routes = Vec::new();
        if let (Program::Rust, Some(program)) = (&self.program, &allocator.collections) {
            let invocation = Invocation::new(program).arg(scale.to_string()).with_settings_of(allocator);
            routes.push(Route { invocation, linked: true });
        }
        if routes.is_empty() || !allocator.is_ours() && allocator.library.is_some() {
            routes.push(Route { invocation: self.on_system_malloc(paths, scale).preloading(allocator), linked: false });
        }
        routes
    }

    fn on_system_malloc(&self, paths: &Paths, scale: f64) -> Invocation {
        let sources = paths.root.join("benches/malloc");
        match self.program {
            Program::C => Invocation::new(paths.built.join("workloads")).arg(self.name).arg(scale.to_string()),
            Program::Rust => Invocation::new(paths.peers.join("collections-glibc")).arg(scale.to_string()),
            Program::Python => Invocation::new("/usr/bin/python3")
                .env("PYTHONMALLOC", "malloc")
                .env("PYTHONHASHSEED", "1")
                .arg("-S")
                .arg(sources.join("documents.py"))
                .arg(scale.to_string()),
            Program::Sqlite => ["-bail", "-init", "/dev/null", ":memory:", "PRAGMA temp_store = MEMORY"]
                .into_iter()
                .fold(Invocation::new("/usr/bin/sqlite3"), Invocation::arg)
                .arg(format!(".parameter set @rows {}", (25_000.0 * scale).ceil()))
                .arg(format!(".read '{}'", sources.join("orders.sql").display())),
            Program::True => Invocation::new("/bin/true"),
        }
    }
}
