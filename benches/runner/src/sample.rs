//! One figure, measured once in each round.

#[derive(Clone, Default)]
pub struct Sample(pub Vec<f64>);

/// A median, and its spread as a share of it.
#[derive(Clone, Copy)]
pub struct Estimate {
    pub value: f64,
    pub spread: f64,
}

impl Estimate {
    /// Whether it is lower by more than both spreads, and by more than the tables' rounding.
    pub fn is_clearly_below(self, other: Self) -> bool {
        const ROUNDING: f64 = 0.01;
        self.value * (1.0 + self.spread.max(ROUNDING)) < other.value * (1.0 - other.spread)
    }
}

impl Sample {
    pub fn median(&self) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        (sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2.0
    }

    /// The spread is the median distance from the median, which one disturbed round does not move.
    pub fn estimate(&self) -> Estimate {
        let value = self.median();
        let distance = Self(self.0.iter().map(|each| (each - value).abs()).collect()).median();
        Estimate { value, spread: if distance == 0.0 { 0.0 } else { distance / value } }
    }

    /// In units of the baseline's median.
    pub fn relative_to(&self, baseline: &Self) -> Self {
        let unit = baseline.median();
        Self(self.0.iter().map(|each| each / unit).collect())
    }

    /// The geometric mean of the medians, with the spread of the rounds' own geometric means.
    pub fn geometric_mean(samples: &[Self]) -> Estimate {
        let mean = |pick: &dyn Fn(&Self) -> f64| {
            (samples.iter().map(|sample| pick(sample).ln()).sum::<f64>() / samples.len() as f64).exp()
        };
        let rounds = Self((0..samples[0].0.len()).map(|round| mean(&|sample| sample.0[round])).collect());
        Estimate { value: mean(&Self::median), spread: rounds.estimate().spread }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_disturbed_round_moves_neither_median_nor_spread() {
        let estimate = Sample(vec![9.0, 500.0, 10.0, 11.0, 10.0]).estimate();
        assert_eq!((estimate.value, estimate.spread), (10.0, 0.1));
    }

    #[test]
    fn a_lead_within_the_spreads_is_no_win() {
        let below = |value, spread| Estimate { value, spread }.is_clearly_below(Estimate { value: 1.0, spread });
        assert_eq!(
            [below(0.9, 0.04), below(0.9, 0.06), below(0.995, 0.0), below(1.2, 0.0)],
            [true, false, false, false]
        );
    }

    #[test]
    fn an_even_count_has_its_median_between_two() {
        assert_eq!(Sample(vec![4.0, 1.0, 2.0, 9.0]).median(), 3.0);
    }

    #[test]
    fn twice_as_slow_and_twice_as_fast_cancel() {
        let baseline = Sample(vec![3.0]);
        let ratios = [Sample(vec![6.0]).relative_to(&baseline), Sample(vec![1.5]).relative_to(&baseline)];
        assert!((Sample::geometric_mean(&ratios).value - 1.0).abs() < 1e-12);
    }
}
