//! A run of any length in a fixed number of rows.

use super::sample::Sample;

const CAPACITY: usize = 256;

/// The names of a row's values. Those of the levels end in `_bytes`, and the others only grow.
pub const COLUMNS: [&str; 14] = [
    "elapsed_ms",
    "resident_bytes",
    "live_bytes",
    "pinned_bytes",
    "hits",
    "misses",
    "evictions",
    "backend_ns",
    "kept_bytes",
    "waiting_bytes",
    "foreign_pinned_bytes",
    "registrations",
    "foreign_registrations",
    "foreign_backend_ns",
];

pub type Row = [u64; COLUMNS.len()];

pub fn row(sample: &Sample) -> Row {
    COLUMNS.map(|column| sample.named().find(|&(name, _)| name == column).map_or(0, |(_, value)| value))
}

/// One row for both: the later time and counters, and the higher levels, so that no peak is lost.
fn merge(earlier: Row, later: Row) -> Row {
    core::array::from_fn(|at| if COLUMNS[at].ends_with("_bytes") { later[at].max(earlier[at]) } else { later[at] })
}

pub struct History {
    rows: [Row; CAPACITY],
    length: usize,
    /// Each row stands for two to this power samples.
    halvings: u32,
    /// How many more samples the last row takes.
    room_in_last: u64,
}

impl History {
    pub const EMPTY: Self = Self { rows: [[0; _]; _], length: 0, halvings: 0, room_in_last: 0 };

    pub fn clear(&mut self) {
        (self.length, self.halvings, self.room_in_last) = (0, 0, 0);
    }

    pub fn push(&mut self, row: Row) {
        if self.room_in_last > 0 {
            self.rows[self.length - 1] = merge(self.rows[self.length - 1], row);
            self.room_in_last -= 1;
            return;
        }
        if self.length == CAPACITY {
            self.length /= 2;
            self.halvings += 1;
            (0..self.length).for_each(|at| self.rows[at] = merge(self.rows[2 * at], self.rows[2 * at + 1]));
        }
        self.rows[self.length] = row;
        self.length += 1;
        self.room_in_last = (1 << self.halvings) - 1;
    }

    pub fn rows(&self) -> &[Row] {
        &self.rows[..self.length]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_column_is_a_figure() {
        assert!(COLUMNS.iter().all(|&column| Sample::ZERO.named().any(|(name, _)| name == column)));
    }

    #[test]
    fn a_long_run_keeps_its_peak_its_end_and_even_spacing() {
        let row = |time, level, hits| [time, level, 0, 0, hits, 0, 0, 0, level, 0, 0, 0, 0, 0];
        let mut history = History::EMPTY;
        for time in 1..=100_000 {
            history.push(row(time, if time == 777 { 900 } else { 5 }, 3 * time));
        }
        let (last, others) = history.rows().split_last().unwrap();
        assert_eq!(*last, row(100_000, 5, 300_000));
        assert!(others.iter().map(|row| row[0]).eq((512..100_000).step_by(512)));
        assert!(others.iter().filter(|row| row[1] == 900 && row[8] == 900).map(|row| row[0]).eq([1024]));
    }
}
