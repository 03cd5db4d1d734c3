//! Version 1 of the statistics file, as docs/statistics.md defines it.
//!
//! A new field or column may be added. Any other change needs a new version, and `rdmalloc report` must go on
//! reading this one.

use super::Record;
use super::history::COLUMNS;
use crate::os::{limits, settings};
use core::fmt::{self, Display, Write};

pub fn write(record: &Record, out: &mut dyn Write) -> fmt::Result {
    let (identity, latest) = (&record.identity, &record.latest);
    writeln!(out, r#"{{"format": "rdmalloc-statistics", "version": 1, "library": "{}","#, env!("CARGO_PKG_VERSION"))?;
    let (job, host) = (OrNull(identity.job.as_ref().map(|job| Quoted(job.as_str()))), Quoted(identity.host.as_str()));
    let (rank, ranks, pid) = (OrNull(identity.rank), OrNull(identity.ranks), identity.pid);
    writeln!(out, r#""job": {job}, "host": {host}, "rank": {rank}, "ranks": {ranks}, "pid": {pid},"#)?;
    writeln!(out, r#""parent_pid": {},"#, identity.parent_pid)?;
    let (command, started, finished) = (Quoted(identity.command.as_str()), record.started_unix_ms, record.finished);
    writeln!(out, r#""command": {command}, "started_unix_ms": {started}, "finished": {finished},"#)?;

    let limits = [
        ("memlock_bytes", limits::memlock()),
        ("total_bytes", Some(latest.total_budget)),
        ("max_bytes", settings::MAX_BYTES.chosen()),
        ("max_regions", settings::MAX_REGIONS.chosen()),
    ];
    object(out, "limits", limits.map(|(name, limit)| (name, OrNull(limit.filter(|&limit| limit != usize::MAX)))))?;
    let in_force = settings::ALL.iter().filter(|setting| setting.kind != settings::Kind::Path);
    object(out, "settings", in_force.map(|setting| (setting.name, Quoted(setting.text()))))?;
    object(out, "latest", latest.named())?;
    object(out, "peak", latest.peak.named())?;

    write!(out, "\"columns\": {COLUMNS:?},\n\"samples\": [")?;
    for (index, row) in record.history.rows().iter().enumerate() {
        write!(out, "{}\n{row:?}", if index == 0 { "" } else { "," })?;
    }
    writeln!(out, "\n]}}")
}

fn object(
    out: &mut dyn Write,
    name: &str,
    fields: impl IntoIterator<Item = (&'static str, impl Display)>,
) -> fmt::Result {
    write!(out, "\"{name}\": {{")?;
    for (index, (name, value)) in fields.into_iter().enumerate() {
        write!(out, "{}\"{name}\": {value}", if index == 0 { "" } else { ", " })?;
    }
    writeln!(out, "}},")
}

struct OrNull<T>(Option<T>);

impl<T: Display> Display for OrNull<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Some(value) => value.fmt(out),
            None => out.write_str("null"),
        }
    }
}

struct Quoted<T>(T);

impl<T: Display> Display for Quoted<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_char('"')?;
        write!(Escaping(out), "{}", self.0)?;
        out.write_char('"')
    }
}

struct Escaping<'a>(&'a mut dyn Write);

impl Write for Escaping<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.chars().try_for_each(|c| match c {
            '"' | '\\' | ..' ' => write!(self.0, "\\u{:04x}", u32::from(c)),
            _ => self.0.write_char(c),
        })
    }
}
