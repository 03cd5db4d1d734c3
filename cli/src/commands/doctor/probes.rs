//! Looks at the machine, and changes nothing.

use super::finding::{Finding, Status};
use crate::device::Ring;
use crate::device::verbs::{Adapter, Port};
use crate::problem::RAISE_MEMLOCK;
use crate::system::memory::Memlock;
use crate::system::preload::{self, Preload};
use crate::terminal::units::{byte_limit, bytes, count};
use rdmalloc_core::os::userfault::Userfault;
use serde_json::json;
use std::fs;

pub fn all() -> Vec<Finding> {
    let machine = [memlock(), huge_pages(), io_uring(), userfaultfd(), library()];
    verbs().into_iter().chain(machine).chain(preloads()).collect()
}

fn verbs() -> Vec<Finding> {
    let adapters = match Adapter::all() {
        Ok(adapters) => adapters,
        Err(problem) => return vec![Finding::of_problem("verbs", Status::Note, problem)],
    };
    let mut findings = Vec::new();
    for (_, adapter) in adapters {
        match adapter {
            Ok(adapter) => {
                findings.push(limits(&adapter));
                findings.extend(adapter.ports.iter().map(|one| port(&adapter, one)));
                findings.push(paging(&adapter));
            }
            Err(problem) => findings.push(Finding::of_problem("verbs", Status::Problem, problem)),
        }
    }
    findings
}

fn limits(adapter: &Adapter) -> Finding {
    let Adapter { name, firmware, max_regions, max_region_length, .. } = adapter;
    let (regions, length) = (count(*max_regions as f64), bytes(*max_region_length as f64));
    Finding::ok("verbs", format!("{name}, firmware {firmware}: up to {regions} regions, of up to {length} each"))
        .with(json!({"device": name, "firmware": firmware, "max_mr": max_regions, "max_mr_size": max_region_length}))
}

fn port(adapter: &Adapter, port: &Port) -> Finding {
    let finding =
        Finding::ok("port", format!("{} port {} ({}) is {}", adapter.name, port.number, port.link(), port.state))
            .with(json!({"device": adapter.name, "port": port.number, "link": port.link(), "state": port.state}));
    // A spare port without a cable is common.
    let status = if adapter.ports.iter().any(Port::is_active) { Status::Note } else { Status::Problem };
    if port.is_active() { finding } else { finding.but(status, port.cure_when_down()) }
}

fn paging(adapter: &Adapter) -> Finding {
    let kinds = match (adapter.on_demand, adapter.implicit_on_demand) {
        (true, true) => "explicit and implicit",
        (true, false) => "explicit, but not implicit,",
        (false, _) => "no",
    };
    let finding = Finding::ok("paging", format!("{} has {kinds} on-demand paging", adapter.name))
        .with(json!({"device": adapter.name, "explicit": adapter.on_demand, "implicit": adapter.implicit_on_demand}));
    let cure = "Only RDMALLOC_ON_DEMAND domains need it. It takes a NIC and a kernel that support it.";
    if adapter.on_demand { finding } else { finding.but(Status::Note, cure) }
}

fn memlock() -> Finding {
    /// Real MPI stacks pin tens of MiB before the first message.
    const ENOUGH: u64 = 1 << 30;
    let limit = Memlock::get();
    let exempt = if limit.enforced || limit.soft_bytes.is_none() {
        ""
    } else {
        "; it does not bind this user, who has CAP_IPC_LOCK"
    };
    let (soft, hard) = (byte_limit(limit.soft_bytes), byte_limit(limit.hard_bytes));
    let finding =
        Finding::ok("memlock", format!("RLIMIT_MEMLOCK is {soft}, and at most {hard}{exempt}")).with(json!(limit));
    let is_low = |limit: Option<u64>| limit.is_some_and(|bytes| bytes < ENOUGH);
    if !limit.enforced || !is_low(limit.soft_bytes) {
        finding
    } else if is_low(limit.hard_bytes) {
        finding.but(Status::Problem, format!("rdmalloc works within it, by evicting. {RAISE_MEMLOCK}"))
    } else {
        finding.but(Status::Problem, "Put `ulimit -l hard` in the job script.")
    }
}

fn huge_pages() -> Finding {
    let read = |name| fs::read_to_string(format!("/sys/kernel/mm/transparent_hugepage/{name}")).unwrap_or_default();
    let modes = read("enabled");
    let mode = modes.split(['[', ']']).nth(1);
    let size = read("hpage_pmd_size").trim().parse::<u64>().ok();
    let finding = match mode.zip(size) {
        Some((mode, size)) => {
            Finding::ok("huge pages", format!("transparent ones, of {}, are set to {mode}", bytes(size as f64)))
        }
        None => Finding::ok("huge pages", "this kernel shows no transparent ones"),
    };
    let finding = finding.with(json!({"mode": mode, "page_bytes": size}));
    let cure =
        "Large blocks register faster on them. As root, write madvise to /sys/kernel/mm/transparent_hugepage/enabled.";
    if mode.is_some_and(|mode| mode != "never") { finding } else { finding.but(Status::Note, cure) }
}

fn io_uring() -> Finding {
    match Ring::open() {
        Ok(_) => Finding::ok("io_uring", "fixed buffers are available"),
        Err(problem) => Finding::of_problem("io_uring", Status::Note, problem),
    }
}

fn userfaultfd() -> Finding {
    // The notifier's own way to open it, which asks for more than the system call.
    match Userfault::open().map(Userfault::close) {
        Ok(()) => Finding::ok("userfaultfd", "available, so RDMALLOC_NOTIFIER can cache a program's own mappings"),
        Err(error) => Finding::ok("userfaultfd", format!("not available: {error}")).but(
            Status::Note,
            "Only RDMALLOC_NOTIFIER domains need it. It takes Linux 5.18; in a container, allow the system call.",
        ),
    }
}

fn library() -> Finding {
    match preload::find_library() {
        Ok(path) => Finding::ok("library", path.display().to_string()),
        Err(problem) => Finding::of_problem("library", Status::Problem, problem),
    }
}

fn preloads() -> Vec<Finding> {
    let judge = |preload: &Preload| {
        let Preload { library, named_in, .. } = preload;
        let finding = |what| Finding::ok("preloads", format!("{library} in {named_in} {what}")).with(json!(preload));
        if !preload.loaded {
            finding("cannot be loaded").but(Status::Problem, "Correct the path, or remove it.")
        } else if preload.competes {
            let cure = "Remove it, or start programs with `rdmalloc run`, which puts rdmalloc first. It hides a linked rdmalloc.";
            finding("has a malloc of its own").but(Status::Problem, cure)
        } else {
            finding("does not compete with rdmalloc")
        }
    };
    let findings: Vec<_> = preload::preloads().iter().map(judge).collect();
    if findings.is_empty() { vec![Finding::ok("preloads", "none")] } else { findings }
}
