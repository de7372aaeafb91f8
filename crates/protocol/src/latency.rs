//! The histogram in which a node counts how long the calls to each tool take.

use serde::{Deserialize, Serialize};
use std::time::Duration;

/// The upper bounds of the buckets, in microseconds: from a millisecond to ten minutes.
pub const BOUNDS: [u64; 19] = [
    1_000,
    2_500,
    5_000,
    10_000,
    25_000,
    50_000,
    100_000,
    250_000,
    500_000,
    1_000_000,
    2_500_000,
    5_000_000,
    10_000_000,
    20_000_000,
    30_000_000,
    60_000_000,
    120_000_000,
    300_000_000,
    600_000_000,
];

/// Calls by their bucket of [`BOUNDS`], and then those above every bound. Empty buckets at the end are left out, so a
/// tool that nobody calls takes no memory.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Histogram(Vec<u64>);

impl Histogram {
    pub fn record(&mut self, duration: Duration) {
        let bucket = BOUNDS.partition_point(|bound| u128::from(*bound) < duration.as_micros());
        self.grow_to(bucket + 1);
        self.0[bucket] += 1;
    }

    pub fn is_empty(&self) -> bool {
        self.counts().all(|count| count == 0)
    }

    /// One for each bound, and one for the calls above them all.
    pub fn counts(&self) -> impl Iterator<Item = u64> {
        self.0.iter().copied().chain(std::iter::repeat(0)).take(BOUNDS.len() + 1)
    }

    pub fn add(&mut self, other: &Self) {
        self.grow_to(other.0.len().min(BOUNDS.len() + 1));
        for (own, count) in self.0.iter_mut().zip(&other.0) {
            *own = own.saturating_add(*count);
        }
    }

    /// The calls that have been counted since it was `earlier`.
    pub fn since(&self, earlier: &Self) -> Self {
        Self(self.0.iter().zip(earlier.counts()).map(|(now, then)| now.saturating_sub(then)).collect())
    }

    /// The time within which this share of the calls ended, as Prometheus estimates it: the calls of a bucket are
    /// taken to be spread evenly over it.
    pub fn quantile(&self, share: f64) -> Option<Duration> {
        if self.is_empty() {
            return None;
        }

        let mut rank = share * self.counts().map(|count| count as f64).sum::<f64>();
        let mut lower = 0;
        for (upper, count) in BOUNDS.into_iter().zip(self.counts()) {
            if count > 0 && rank <= count as f64 {
                return Some(Duration::from_micros(lower + ((upper - lower) as f64 * rank / count as f64) as u64));
            }
            rank -= count as f64;
            lower = upper;
        }
        Some(Duration::from_micros(lower))
    }

    fn grow_to(&mut self, buckets: usize) {
        if self.0.len() < buckets {
            self.0.resize(buckets, 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn of(micros: &[u64]) -> Histogram {
        let mut histogram = Histogram::default();
        for micros in micros {
            histogram.record(Duration::from_micros(*micros));
        }
        histogram
    }

    #[test]
    fn a_bound_belongs_to_its_own_bucket_and_an_hour_to_the_last() {
        let counts: Vec<_> = of(&[1_000, 1_001, 3_600_000_000]).counts().collect();
        assert_eq!((counts.len(), counts[0], counts[1], counts[19]), (20, 1, 1, 1));
        assert_eq!(of(&[3_600_000_000]).quantile(0.5), Some(Duration::from_secs(600)));
        assert_eq!(of(&[]).quantile(0.5), None);
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn the_median_of_the_new_calls_is_in_the_bucket_of_their_true_median(
            old in prop::collection::vec(1..600_000_000u64, 0..20),
            exponents in prop::collection::vec(0.0..8.7f64, 1..40),
        ) {
            let mut new: Vec<_> = exponents.iter().map(|exponent| 10f64.powf(*exponent) as u64).collect();
            let mut all = of(&old);
            all.add(&of(&new));
            let estimate = all.since(&of(&old)).quantile(0.5).unwrap().as_micros() as u64;

            new.sort_unstable();
            prop_assert_eq!(of(&[estimate]), of(&[new[(new.len() - 1) / 2]]));
        }
    }
}
