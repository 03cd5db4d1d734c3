//! What test.c prints.

use serde::{Deserialize, Serialize};

/// From one kind of buffer. Messages are counted over all ranks, and the rest on rank 0.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Traffic {
    pub messages: u64,
    pub wrong: u64,
    pub registrations: u64,
    pub bytes_per_second: f64,
}

/// The library that registered the payload.
#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Registrar {
    Libfabric,
    Ucx,
    Other,
}

#[derive(Deserialize, Serialize)]
pub struct Figures {
    pub fresh: Traffic,
    pub reused: Traffic,
    pub halos: Traffic,
    pub mapped: Traffic,
    /// Of the largest rank.
    pub peak_bytes: u64,
    pub registrar: Registrar,
    pub rdmalloc_is_live: bool,
    pub peer_is_local: bool,
    /// `None` where no port has a counter that the test knows.
    pub port_counters_moved: Option<bool>,
}

/// The line that rank 0 prints after `MPI_Init`.
pub struct Started {
    pub ranks: usize,
    pub library: String,
}

/// A launcher may put a tag before each line.
fn line_after<'a>(output: &'a str, marker: &str) -> Option<&'a str> {
    output.lines().find_map(|line| Some(line.split_once(marker)?.1))
}

impl Started {
    pub fn find(output: &str) -> Option<Self> {
        let mut words = line_after(output, "rdmalloc-doctor-started ")?.split_whitespace();
        Some(Self { ranks: words.next()?.parse().ok()?, library: words.collect::<Vec<_>>().join(" ") })
    }
}

impl Figures {
    pub fn find(output: &str) -> Option<Self> {
        serde_json::Deserializer::from_str(line_after(output, "rdmalloc-doctor-figures ")?).into_iter().next()?.ok()
    }

    /// A count over every buffer that came from malloc.
    pub fn of_heap(&self, count: fn(&Traffic) -> u64) -> u64 {
        [self.fresh, self.reused, self.halos].iter().map(count).sum()
    }

    pub fn wrong_from_heap(&self) -> u64 {
        self.of_heap(|traffic| traffic.wrong)
    }

    pub fn is_right(&self) -> bool {
        self.wrong_from_heap() + self.mapped.wrong == 0
    }

    /// A stack may register a buffer and then send it through shared memory, or copy it through buffers that it has
    /// registered before. So between ranks of one host the ports' counters decide, if there are any.
    pub fn crossed_verbs(&self) -> bool {
        let has_registered = self.of_heap(|traffic| traffic.registrations) > 0;
        self.port_counters_moved.map_or(has_registered, |moved| moved || (has_registered && !self.peer_is_local))
    }
}
