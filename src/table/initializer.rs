//! The values that a row starts with.

use std::f32::consts::TAU;

use serde::{Deserialize, Serialize};

use super::keys::mix;
use super::support::misuse;
use crate::Result;

/// How a new row is filled. The values depend only on this, the table's name and seed, and the row's id.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Initializer {
    /// The same value everywhere.
    Constant {
        /// That value.
        value: f64,
    },
    /// A uniform distribution.
    Uniform {
        /// The lower bound.
        low: f64,
        /// The upper bound.
        high: f64,
    },
    /// A normal distribution.
    Normal {
        /// Its mean.
        mean: f64,
        /// Its standard deviation.
        std: f64,
    },
}

impl Initializer {
    pub(super) fn check(self) -> Result<()> {
        let is_finite = |value: f64| (value as f32).is_finite();
        let rule = match self {
            Self::Constant { value } if !is_finite(value) => "a finite value",
            Self::Uniform { low, high }
                if !([low, high, high - low].into_iter().all(is_finite) && low <= high) =>
            {
                "finite bounds, with low no greater than high"
            }
            // No draw is beyond 6 standard deviations.
            Self::Normal { mean, std } if !(is_finite(mean.abs() + 6.0 * std) && std >= 0.0) => {
                "a finite mean, and a finite std that is not negative"
            }
            _ => return Ok(()),
        };
        Err(misuse(format_args!("the initializer {self:?} needs {rule}")))
    }

    pub(super) fn fill(self, mut seed: u64, row: &mut [f32]) {
        // SplitMix64, cut into two numbers in [0, 1).
        let mut draw = || {
            seed = seed.wrapping_add(0x9e37_79b9_7f4a_7c15);
            let bits = mix(seed);
            [bits >> 40, bits & 0xff_ffff].map(|bits| bits as f32 / (1 << 24) as f32)
        };
        match self {
            Self::Constant { value } => row.fill(value as f32),
            Self::Uniform { low, high } => row.fill_with(|| low as f32 + (high - low) as f32 * draw()[0]),
            Self::Normal { mean, std } => {
                // Box and Muller's method. The crate `libm` gives the same bits on every host, which a C library need not.
                for pair in row.chunks_mut(2) {
                    let [first, second] = draw();
                    let radius = std as f32 * (-2.0 * libm::logf(1.0 - first)).sqrt();
                    let (sine, cosine) = libm::sincosf(TAU * second);
                    pair.iter_mut()
                        .zip([sine, cosine])
                        .for_each(|(value, unit)| *value = mean as f32 + radius * unit);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_have_the_mean_and_the_variance_of_their_distribution() {
        for (initializer, mean, variance) in [
            (Initializer::Normal { mean: 1.0, std: 2.0 }, 1.0, 4.0),
            (Initializer::Uniform { low: -1.0, high: 5.0 }, 2.0, 3.0),
        ] {
            let mut values = vec![0.0; 3 * 50_000];
            values.chunks_mut(3).zip(0..).for_each(|(row, id)| initializer.fill(mix(id), row));
            let moment = |power| {
                values.iter().map(|&value| (f64::from(value) - mean).powi(power)).sum::<f64>()
                    / values.len() as f64
            };
            assert!(moment(1).abs() < 0.02 && (moment(2) - variance).abs() < 0.05, "{initializer:?}");
        }
    }
}
