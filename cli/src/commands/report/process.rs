//! One statistics file, as docs/statistics.md defines it. Every version that was ever written must keep opening.

use super::spread::Spread;
use rdmalloc_core::os::settings::{STATS_INTERVAL, UNLIMITED};
use serde::Deserialize;
use serde_json::error::Category;
use std::collections::BTreeMap;

const FORMAT: &str = "rdmalloc-statistics";
pub const NEWEST_VERSION: u64 = 1;

/// What every version has.
#[derive(Deserialize)]
struct Header {
    format: String,
    version: u64,
}

#[derive(Deserialize)]
pub struct Process {
    pub job: Option<String>,
    pub host: String,
    pub rank: Option<u32>,
    pub ranks: Option<u32>,
    pub pid: u32,
    pub parent_pid: Option<u32>,
    pub command: String,
    pub started_unix_ms: u64,
    pub finished: bool,
    pub limits: Limits,
    pub settings: BTreeMap<String, String>,
    pub latest: Latest,
    pub peak: Peak,
    columns: Vec<String>,
    #[serde(rename = "samples")]
    rows: Vec<Vec<u64>>,
    #[serde(skip)]
    pub samples: Vec<Sample>,
}

/// `None` is no limit.
#[derive(Deserialize)]
pub struct Limits {
    pub memlock_bytes: Option<u64>,
    pub total_bytes: Option<u64>,
    pub max_bytes: Option<u64>,
    pub max_regions: Option<u64>,
}

#[derive(Deserialize)]
pub struct Latest {
    pub elapsed_ms: u64,
    pub hits: u64,
    pub misses: u64,
    pub evictions: u64,
    pub registrations: u64,
    pub failed_registrations: u64,
    pub backend_ns: u64,
    pub stranded_bytes: u64,
    pub foreign_frees: u64,
    #[serde(default)]
    pub foreign_reuses: u64,
    /// The first release did not count these two.
    pub foreign_registrations: Option<u64>,
    #[serde(default)]
    pub foreign_backend_ns: u64,
}

#[derive(Deserialize)]
pub struct Peak {
    pub resident_bytes: u64,
    pub live_bytes: u64,
    pub kept_bytes: u64,
    pub waiting_bytes: u64,
    pub pinned_bytes: u64,
    pub regions: u64,
    pub foreign_regions: u64,
    pub foreign_pinned_bytes: Option<u64>,
}

/// Pinned bytes, registrations and their time are rdmalloc's and the stack's together.
#[derive(Clone, Copy)]
pub struct Sample {
    pub seconds: f64,
    pub resident: f64,
    pub live: f64,
    pub kept: f64,
    pub waiting: f64,
    pub pinned: f64,
    pub registrations: f64,
    pub hits: f64,
    pub misses: f64,
    pub backend_seconds: f64,
}

pub enum Unreadable {
    Newer { version: u64 },
    Other(String),
}

impl Process {
    pub fn parse(bytes: &[u8]) -> Result<Self, Unreadable> {
        if bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff") {
            return Err(Unreadable::Other("it is UTF-16, and statistics files are UTF-8".into()));
        }
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let foreign = || Unreadable::Other("it is not an rdmalloc statistics file".into());
        let damaged = |cause: String| Unreadable::Other(format!("it is damaged: {cause}"));
        let names_format = || bytes.windows(FORMAT.len()).any(|window| window == FORMAT.as_bytes());
        let header: Header = serde_json::from_slice(bytes).map_err(|error| match error.classify() {
            Category::Eof => Unreadable::Other(format!("it is cut short after {} bytes", bytes.len())),
            _ if names_format() => damaged(error.to_string()),
            _ => foreign(),
        })?;
        match header.version {
            _ if header.format != FORMAT => return Err(foreign()),
            0 => return Err(damaged("there is no version 0".into())),
            1..=NEWEST_VERSION => {}
            version => return Err(Unreadable::Newer { version }),
        }
        let mut process: Self = serde_json::from_slice(bytes).map_err(|error| damaged(error.to_string()))?;
        process.samples = samples(&process.columns, &std::mem::take(&mut process.rows)).map_err(damaged)?;
        Ok(process)
    }

    pub fn seconds(&self) -> f64 {
        self.latest.elapsed_ms as f64 / 1e3
    }

    pub fn backend_seconds(&self) -> f64 {
        self.latest.backend_ns as f64 / 1e9
    }

    /// `RDMALLOC_VERBS`.
    pub fn mode(&self) -> Option<&str> {
        self.settings.get("RDMALLOC_VERBS").map(String::as_str)
    }

    /// Whether other code, such as an MPI stack, registered memory.
    pub fn has_stack(&self) -> bool {
        self.latest.foreign_registrations.unwrap_or(0) > 0
            || self.peak.foreign_regions > 0
            || self.latest.foreign_reuses > 0
    }

    /// A figure of rdmalloc's own plus the stack's, unless an old file hides the stack's.
    pub fn with_stack(&self, own: u64, stacks: Option<u64>) -> Option<f64> {
        Some(own as f64 + stacks.or((!self.has_stack()).then_some(0))? as f64)
    }

    /// The longest time between two samples that is not a gap. Samples lie further apart than the interval once a long
    /// run has merged them.
    pub fn longest_pause(&self) -> f64 {
        let setting = self.settings.get(STATS_INTERVAL.name).and_then(|text| STATS_INTERVAL.kind.parse(text));
        let pauses = self.samples.windows(2).map(|pair| pair[1].seconds - pair[0].seconds);
        let usual = Spread::of(pauses).filter(|_| setting.is_none() || self.samples.len() > 3);
        match setting {
            Some(UNLIMITED) => 0.0,
            _ => 2.5 * usual.map_or(0.0, |pauses| pauses.median).max(setting.unwrap_or(0) as f64 / 1e9),
        }
    }

    /// The tighter of the budget of each domain and the one above them all.
    pub fn byte_budget(&self) -> Option<u64> {
        [self.limits.max_bytes, self.limits.total_bytes].into_iter().flatten().min()
    }

    pub fn ended_unix_ms(&self) -> u64 {
        self.started_unix_ms.saturating_add(self.latest.elapsed_ms)
    }
}

/// Columns are found by name, so that a later release may add some.
fn samples(columns: &[String], rows: &[Vec<u64>]) -> Result<Vec<Sample>, String> {
    let find = |name| columns.iter().position(|column| column == name).ok_or(format!("it has no column `{name}`"));
    let (time, hits, misses, backend) = (find("elapsed_ms")?, find("hits")?, find("misses")?, find("backend_ns")?);
    let (resident, live, pinned) = (find("resident_bytes")?, find("live_bytes")?, find("pinned_bytes")?);
    if let Some(row) = rows.iter().position(|row| row.len() != columns.len()) {
        return Err(format!("sample {} has {} values for {} columns", row + 1, rows[row].len(), columns.len()));
    }
    if !rows.is_sorted_by_key(|row| row[time]) {
        return Err("its samples are not in order of time".into());
    }
    // These came after the first release.
    let [kept, waiting, registrations, stack_pinned, stack_registrations, stack_backend] = [
        "kept_bytes",
        "waiting_bytes",
        "registrations",
        "foreign_pinned_bytes",
        "foreign_registrations",
        "foreign_backend_ns",
    ]
    .map(|name| find(name).ok());
    let or_zero = |row: &[u64], column: Option<usize>| column.map_or(0.0, |column| row[column] as f64);
    let sample = |row: &Vec<u64>| Sample {
        seconds: row[time] as f64 / 1e3,
        resident: row[resident] as f64,
        live: row[live] as f64,
        kept: or_zero(row, kept),
        waiting: or_zero(row, waiting),
        pinned: row[pinned] as f64 + or_zero(row, stack_pinned),
        registrations: or_zero(row, registrations) + or_zero(row, stack_registrations),
        hits: row[hits] as f64,
        misses: row[misses] as f64,
        backend_seconds: (row[backend] as f64 + or_zero(row, stack_backend)) / 1e9,
    };
    Ok(rows.iter().map(sample).collect())
}
