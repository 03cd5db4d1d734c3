//! The least, the median and the most of some values.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Spread {
    pub min: f64,
    pub median: f64,
    pub max: f64,
}

impl Spread {
    pub fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut values: Vec<f64> = values.into_iter().collect();
        values.sort_unstable_by(f64::total_cmp);
        let (&min, &max, count) = (values.first()?, values.last()?, values.len());
        Some(Self { min, median: values[(count - 1) / 2].midpoint(values[count / 2]), max })
    }
}
