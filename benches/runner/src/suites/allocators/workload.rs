//! How each workload is started on an allocator.

use std::path::PathBuf;

use anyhow::Result;

use crate::launch::{Allocator, Invocation};
use crate::paths::Paths;

pub struct Workload {
    pub name: &'static str,
    pub program: Program,
}

#[derive(PartialEq)]
pub enum Program {
    C,
    Rust,
    Python,
    Sqlite,
    True,
    Fields { length: usize, alignment: usize },
    Temporaries { bytes: usize, alignment: usize, threads: usize },
    Patches { bytes: usize, alignment: usize },
    Fortran,
    Numpy,
    Lammps,
    Gromacs,
}

/// Not the count of cores, so that a workload's answer and its size are the same on every machine.
const OPENMP_THREADS: &str = "2";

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
    /// Start-up stays out of the means.
    pub fn is_start_up(&self) -> bool {
        self.program == Program::True
    }

    /// What is resident hardly differs between runs.
    pub fn rounds(&self, asked: usize) -> usize {
        if matches!(self.program, Program::Patches { .. }) { 1 } else { asked }
    }

    /// Where it leaves its result, if that is not its standard output.
    pub fn answer_file(&self, paths: &Paths) -> Option<PathBuf> {
        match self.program {
            Program::Lammps => Some(paths.built.join("fluid.energies")),
            Program::Gromacs => Some(paths.built.join("water/run.gro")),
            _ => None,
        }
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
        let (sources, numerical) = (paths.root.join("benches/malloc"), paths.root.join("benches/numerical"));
        let steps = |count: f64| (count * scale).ceil().to_string();
        let arrays = |kernel, size: usize, alignment: usize| {
            let numbers = [size.to_string(), alignment.to_string(), scale.to_string()];
            Invocation::new(paths.built.join("arrays")).arg(kernel).args(numbers)
        };
        match self.program {
            Program::C => Invocation::new(paths.built.join("workloads")).arg(self.name).arg(scale.to_string()),
            Program::Rust => Invocation::new(paths.peers.join("collections-glibc")).arg(scale.to_string()),
            Program::Python => Invocation::new("/usr/bin/python3")
                .env("PYTHONMALLOC", "malloc")
                .env("PYTHONHASHSEED", "1")
                .arg("-S")
                .arg(sources.join("documents.py"))
                .arg(scale.to_string()),
            Program::Sqlite => Invocation::new("/usr/bin/sqlite3")
                .args(["-bail", "-init", "/dev/null", ":memory:", "PRAGMA temp_store = MEMORY"])
                .arg(format!(".parameter set @rows {}", (25_000.0 * scale).ceil()))
                .arg(format!(".read '{}'", sources.join("orders.sql").display())),
            Program::True => Invocation::new("/bin/true"),
            Program::Fields { length, alignment } => arrays("fields", length, alignment),
            Program::Temporaries { bytes, alignment, threads } => {
                arrays("temporaries", bytes, alignment).arg(threads.to_string())
            }
            Program::Patches { bytes, alignment } => arrays("patches", bytes, alignment),
            Program::Fortran => {
                Invocation::new(paths.built.join("solver")).env("OMP_NUM_THREADS", OPENMP_THREADS).arg(steps(30.0))
            }
            Program::Numpy => {
                Invocation::new("/usr/bin/python3").arg(numerical.join("expressions.py")).arg(scale.to_string())
            }
            // One rank, with no daemon to start and no network to probe.
            Program::Lammps => Invocation::new("/usr/bin/lmp")
                .env("OMPI_MCA_ess_singleton_isolated", "1")
                .env("OMPI_MCA_plm", "isolated")
                .env("OMPI_MCA_pml", "ob1")
                .env("OMPI_MCA_btl", "self")
                .args(["-screen", "none", "-log", "none", "-nocite", "-var", "steps", &steps(50.0), "-var", "answer"])
                .args(self.answer_file(paths))
                .arg("-in")
                .arg(numerical.join("fluid.lammps")),
            // -reprod turns off what mdrun tunes by the clock, which would change both its work and its result.
            Program::Gromacs => Invocation::new("/usr/bin/gmx")
                .args(["-quiet", "-nobackup", "mdrun", "-reprod", "-ntmpi", "1", "-ntomp", OPENMP_THREADS])
                .args(["-nsteps", &steps(60.0), "-s"])
                .arg(paths.built.join("water.tpr"))
                .arg("-deffnm")
                .arg(paths.built.join("water/run")),
        }
    }
}
