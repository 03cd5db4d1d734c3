//! What the runs of the test mean for a site.

use super::figures::{Figures, Registrar, Started};
use super::job::{Mode, Outcome};
use super::{AUTO, GLIBC, WATCH, WITHOUT_UCX_HOOKS};
use crate::commands::doctor::finding::{Finding, Status};
use crate::system::search_path;
use crate::terminal::units::{bytes, count, several};
use crate::terminal::{BAD, Cell, PLAIN, Table};
use serde_json::{Value, json};
use std::env;
use std::ffi::{OsStr, OsString};

pub struct Row {
    pub(super) mode: Mode,
    pub(super) outcome: Outcome,
}

impl Row {
    pub(super) fn figures(&self) -> Option<&Figures> {
        self.outcome.as_ref().ok()
    }

    fn is_right(&self) -> bool {
        self.figures().is_some_and(Figures::is_right)
    }

    pub fn to_json(&self) -> Value {
        json!({"mode": self.mode.name, "figures": self.figures(), "failure": self.outcome.as_ref().err()})
    }
}

pub fn table(rows: &[Row]) -> Table {
    let headings =
        ["", "wrong messages", "wrong from mmap", "registrations", "fresh buffers", "reused buffers", "peak memory"];
    let mut table = Table::new(1, headings);
    let wrong = |wrong: u64, all: u64| {
        Cell(format!("{} of {}", count(wrong as f64), count(all as f64)), if wrong > 0 { BAD } else { PLAIN })
    };
    for row in rows {
        let cells = match row.figures() {
            Some(figures) => [
                wrong(figures.wrong_from_heap(), figures.of_heap(|traffic| traffic.messages)),
                wrong(figures.mapped.wrong, figures.mapped.messages),
                count(figures.of_heap(|traffic| traffic.registrations) as f64).into(),
                format!("{}/s", bytes(figures.fresh.bytes_per_second)).into(),
                format!("{}/s", bytes(figures.reused.bytes_per_second)).into(),
                bytes(figures.peak_bytes as f64).into(),
            ],
            None => ["failed", "-", "-", "-", "-", "-"].map(Cell::from),
        };
        table.push([row.mode.name.into()].into_iter().chain(cells));
    }
    table
}

/// The first row is glibc's.
pub fn findings(started: &Started, rows: &[Row], launcher: &[OsString]) -> Vec<Finding> {
    let library = Finding::ok("mpi", format!("{}, on {}", started.library, several(started.ranks, "rank")));
    let mut findings = vec![library.with(json!({"library": started.library, "ranks": started.ranks}))];
    let first = rows.iter().find_map(Row::figures);
    let crossed = first.is_some_and(Figures::crossed_verbs);
    findings.extend(first.map(path));
    findings.extend(under_glibc(&rows[0], crossed));
    findings.extend(rows[1..].iter().filter_map(under_rdmalloc));
    findings.extend(mappings(rows, crossed));
    findings.push(launch_line(rows, launcher, crossed));
    findings
}

fn path(figures: &Figures) -> Finding {
    let through = match figures.registrar {
        Registrar::Libfabric => ", through libfabric",
        Registrar::Ucx => ", through UCX",
        Registrar::Other => "",
    };
    let finding = if figures.crossed_verbs() {
        Finding::ok("path", format!("the payload crossed a verbs device{through}"))
    } else {
        let cure = match figures.peer_is_local {
            true => {
                "The ranks shared a host. Start them on two nodes, as with `srun -N 2 -n 2` or `mpirun --map-by node`."
            }
            false => {
                "If the nodes have a verbs NIC, have the MPI library use it. On other fabrics rdmalloc is only a malloc."
            }
        };
        let text = "the payload never crossed a verbs device, so these figures say nothing about one";
        Finding::ok("path", text).but(Status::Problem, cure)
    };
    finding.with(json!({"crossed_verbs": figures.crossed_verbs()}))
}

fn under_glibc(row: &Row, crossed: bool) -> Option<Finding> {
    match row.outcome.as_ref().map(Figures::wrong_from_heap) {
        Ok(0) => crossed.then(|| Finding::ok("glibc", "every message from malloc's buffers arrived right")),
        Ok(wrong) => {
            let text = format!(
                "this MPI is at risk: {} from malloc's buffers arrived wrong, and it reported no error. Its registration \
                 cache does not hear when pages leave.",
                several(wrong as usize, "message")
            );
            Some(Finding::ok("glibc", text).but(Status::Problem, "Use the launch line below."))
        }
        Err(failure) => {
            Some(Finding::ok("glibc", failure).but(Status::Problem, "Check the MPI library by itself first."))
        }
    }
}

fn under_rdmalloc(row: &Row) -> Option<Finding> {
    let trouble = match row.outcome.as_ref().map(Figures::wrong_from_heap) {
        Ok(0) => return None,
        Ok(wrong) => format!("{} from malloc's buffers arrived wrong", several(wrong as usize, "message")),
        Err(failure) => failure.clone(),
    };
    // A preset is only one of the choices.
    let status = if [WATCH, AUTO].contains(&row.mode) { Status::Failed } else { Status::Problem };
    Some(Finding::ok("rdmalloc", format!("{}: {trouble}", row.mode.name)).but(status, "Do not use this mode here."))
}

fn mappings(rows: &[Row], crossed: bool) -> Option<Finding> {
    const LIMIT: &str = "No malloc can protect buffers that a program maps for itself";
    if rows.iter().filter_map(Row::figures).all(|figures| figures.mapped.wrong == 0) {
        let text = format!("every message from mmap's buffers arrived right. {LIMIT}, but this MPI does.");
        return crossed.then(|| Finding::ok("mmap", text));
    }
    let cure = match rows[1..].iter().find(|row| row.is_right()).map(|row| row.mode) {
        Some(WITHOUT_UCX_HOOKS) => {
            "Set UCX_MEM_EVENTS=n, with which they arrived right. UCX is loaded, and its memory hooks displace \
             libfabric's."
                .into()
        }
        Some(mode) => format!("Run with {}, with which they arrived right.", mode.name),
        None => "Turn the MPI library's registration cache off: FI_MR_CACHE_MAX_COUNT=0 for libfabric, \
                 UCX_RCACHE_ENABLE=n for UCX, or MV2_USE_LAZY_MEM_UNREGISTER=0."
            .into(),
    };
    Some(
        Finding::ok("mmap", format!("messages from mmap's buffers arrived wrong. {LIMIT}.")).but(Status::Problem, cure),
    )
}

/// The mode that delivered everything and turns off the least, or else the first that protected malloc's buffers.
fn launch_line(rows: &[Row], launcher: &[OsString], crossed: bool) -> Finding {
    let registrations =
        |mode| Some(rows.iter().find(|row| row.mode == mode)?.figures()?.of_heap(|traffic| traffic.registrations));
    // Cache mode has a price, and is not worth it for a tenth of the registrations.
    let is_watch_enough =
        crossed && registrations(WATCH).zip(registrations(AUTO)).is_some_and(|(watch, auto)| auto * 10 >= watch * 9);
    let mut choices: Vec<_> = rows.iter().filter(|row| row.mode != GLIBC).collect();
    choices.sort_by_key(|row| (!row.is_right(), (row.mode == WATCH) != is_watch_enough));
    let Some(best) = choices.iter().find(|row| row.figures().is_some_and(|figures| figures.wrong_from_heap() == 0))
    else {
        return Finding { status: Status::Failed, ..Finding::ok("launch", "no mode of rdmalloc passed the test") };
    };
    let words = [launcher, &best.mode.words(&this_program()), &["./PROGRAM".into()]].concat();
    let line = words.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" ");
    let (status, text) = match crossed {
        true => (Status::Ok, "use this line"),
        false => (Status::Note, "this line ran, but is untested on a verbs device"),
    };
    let price = match best.mode {
        WATCH => "",
        _ => ". With --mpi, an rkey outlives ibv_dereg_mr, and the program must not discard or remap its heap's pages",
    };
    Finding { status, command: Some(line), ..Finding::ok("launch", format!("{text}{price}")) }
}

/// Its name if the search path leads to it, or else its path.
fn this_program() -> OsString {
    let (name, own) = ("rdmalloc", env::current_exe().unwrap_or_default());
    let found = search_path(name.as_ref()).and_then(|path| path.canonicalize().ok());
    if found.as_ref() == Some(&own) { name.into() } else { own.into() }
}

/// As a shell reads it back.
fn quoted(word: &OsStr) -> String {
    let word = word.to_string_lossy();
    let is_plain = !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "%+,-./:=@_".contains(c));
    if is_plain { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}
