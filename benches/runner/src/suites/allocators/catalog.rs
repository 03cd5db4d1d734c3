//! Which workloads make up each suite, and the figures that they are compared by.

use super::workload::Program::{
    C, Fields, Fortran, Gromacs, Lammps, Numpy, Patches, Python, Rust, Sqlite, Temporaries, True,
};
use super::workload::{Program, Workload};

pub struct Comparison {
    /// Also its markers in benchmarks.md.
    pub name: &'static str,
    /// The file and the title.
    pub chart: Option<(&'static str, &'static str)>,
    pub groups: &'static [Group],
}

/// Workloads that share a geometric mean. Each metric makes one table, and one panel of the chart.
pub struct Group {
    pub workloads: &'static [Workload],
    pub metrics: &'static [Metric],
}

pub struct Metric {
    /// The `NAME=VALUE` that a run prints.
    pub figure: &'static str,
    pub title: &'static str,
    pub unit: &'static str,
    /// The allocator that the others are divided by, or `None` to show the figures themselves.
    pub baseline: Option<&'static str>,
}

impl Comparison {
    pub fn workloads(&self) -> impl Iterator<Item = &'static Workload> + use<> {
        self.groups.iter().flat_map(|group| group.workloads)
    }
}

const fn named(name: &'static str, program: Program) -> Workload {
    Workload { name, program }
}

const fn time(title: &'static str, baseline: &'static str) -> Metric {
    Metric { figure: "ms", title, unit: "ms", baseline: Some(baseline) }
}

const fn peak(title: &'static str) -> Metric {
    Metric { figure: "peak_mib", title, unit: "MiB", baseline: Some("glibc") }
}

const fn nanoseconds(title: &'static str) -> Metric {
    Metric { figure: "ns", title, unit: "ns", baseline: None }
}

const TIME_AND_PEAK: &[Metric] = &[time("Time", "mimalloc"), peak("Peak RSS")];

pub const MALLOC: Comparison = Comparison {
    name: "malloc",
    chart: Some(("malloc.svg", "General workloads: time and memory (shorter is better)")),
    groups: &[Group {
        workloads: &[
            named("small", C),
            named("live-set", C),
            named("phases", C),
            named("pipeline", C),
            named("server", C),
            named("threads", C),
            named("buffers", C),
            named("realloc", C),
            named("collections", Rust),
            named("python", Python),
            named("sqlite", Sqlite),
            named("start-up", True),
        ],
        metrics: TIME_AND_PEAK,
    }],
};

pub const PATTERNS: Comparison = Comparison {
    name: "patterns",
    chart: None,
    groups: &[Group {
        workloads: &[named("mixed", C), named("zeroed", C), named("batches", C)],
        metrics: TIME_AND_PEAK,
    }],
};

const KIB: usize = 1 << 10;
/// As an alignment, plain `malloc`.
const ANY: usize = 0;

pub const NUMERICAL: Comparison = Comparison {
    name: "numerical",
    chart: Some(("numerical.svg", "Numerical codes (shorter is better)")),
    groups: &[
        Group {
            workloads: &[
                named("temporaries-20k", Temporaries { bytes: 20_000, alignment: ANY, threads: 1 }),
                named("temporaries-150k", Temporaries { bytes: 150_000, alignment: ANY, threads: 1 }),
                named("temporaries-1m-a64", Temporaries { bytes: 1_000_000, alignment: 64, threads: 1 }),
            ],
            metrics: &[nanoseconds("Work arrays on one thread, ns a malloc and free")],
        },
        Group {
            workloads: &[
                named("temporaries2-20k", Temporaries { bytes: 20_000, alignment: ANY, threads: 2 }),
                named("temporaries2-150k", Temporaries { bytes: 150_000, alignment: ANY, threads: 2 }),
                named("temporaries2-1m-a64", Temporaries { bytes: 1_000_000, alignment: 64, threads: 2 }),
            ],
            metrics: &[nanoseconds("Work arrays on two threads, ns a malloc and free")],
        },
        Group {
            workloads: &[
                named("fields-2000", Fields { length: 2000, alignment: ANY }),
                named("fields-4096", Fields { length: 4096, alignment: ANY }),
                named("fields-50k", Fields { length: 50_000, alignment: ANY }),
                named("fields-50k-a64", Fields { length: 50_000, alignment: 64 }),
                named("fields-1m", Fields { length: 1_000_000, alignment: ANY }),
            ],
            metrics: &[nanoseconds("A loop over 38 fields, ns a site")],
        },
        Group {
            workloads: &[
                named("patches-4096", Patches { bytes: 4 * KIB, alignment: ANY }),
                named("patches-4200", Patches { bytes: 4200, alignment: ANY }),
                named("patches-17k-a64", Patches { bytes: 17_000, alignment: 64 }),
                named("patches-66k", Patches { bytes: 66_000, alignment: ANY }),
                named("patches-135k", Patches { bytes: 135_000, alignment: ANY }),
                named("patches-270k-a64", Patches { bytes: 270_000, alignment: 64 }),
                named("patches-1mib", Patches { bytes: 1024 * KIB, alignment: ANY }),
            ],
            metrics: &[Metric {
                figure: "resident",
                title: "Mesh patches, resident bytes for each byte asked",
                unit: "bytes",
                baseline: None,
            }],
        },
        Group {
            workloads: &[
                named("fortran", Fortran),
                named("numpy", Numpy),
                named("lammps", Lammps),
                named("gromacs", Gromacs),
            ],
            metrics: &[time("Applications' time", "glibc"), peak("Applications' peak RSS")],
        },
    ],
};

pub const COMPARISONS: [&Comparison; 3] = [&NUMERICAL, &MALLOC, &PATTERNS];
