//! What every layer uses: settings, ids, errors, locks, and the calls to the system.

pub(crate) mod branch;
pub(crate) mod config;
pub(crate) mod disconnection;
pub(crate) mod error;
pub(crate) mod extensible;
pub(crate) mod high_water;
pub(crate) mod id;
pub(crate) mod latest;
pub(crate) mod pacing;
pub(crate) mod queue;
pub(crate) mod reclaim;
pub(crate) mod sync;
pub(crate) mod sys;
pub(crate) mod text;

/// Gives a property test the same cases on every run, so that a failure is never a matter of luck.
#[cfg(test)]
pub(crate) fn seeded_cases() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(0x70_73), failure_persistence: None, ..Config::default() }
}
