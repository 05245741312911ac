//! What a push does to a row.

use serde::{Deserialize, Serialize};

use super::support::misuse;
use crate::Result;

/// The rule by which servers apply pushes. It changes only the rows that a push names.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Optimizer {
    /// `torch.optim.SGD`, without momentum.
    Sgd {
        /// The learning rate.
        lr: f64,
    },
    /// `torch.optim.Adagrad`.
    Adagrad {
        /// The learning rate.
        lr: f64,
        /// Step `t` divides the rate by `1 + (t - 1) * lr_decay`.
        lr_decay: f64,
        /// What the sum of squared gradients starts from.
        initial_accumulator_value: f64,
        /// Added to the denominator.
        eps: f64,
    },
    /// `torch.optim.SparseAdam`, or for a dense parameter `torch.optim.Adam`.
    Adam {
        /// The learning rate.
        lr: f64,
        /// The decay of the mean of the gradients.
        beta1: f64,
        /// The decay of the mean of their squares.
        beta2: f64,
        /// Added to the denominator.
        eps: f64,
    },
    /// FTRL-Proximal, of McMahan and others (2013).
    Ftrl {
        /// The learning rate, which the paper calls alpha.
        lr: f64,
        /// Added to the root of the sum of squared gradients.
        beta: f64,
        /// The L1 penalty, which makes weights exactly 0.
        l1: f64,
        /// The L2 penalty.
        l2: f64,
    },
    /// Adds what is pushed.
    Sum,
    /// Stores what is pushed. Of a repeated id, the last row counts.
    Assign,
}

impl Optimizer {
    /// [`Optimizer::Sgd`].
    pub fn sgd(lr: f64) -> Self {
        Self::Sgd { lr }
    }

    /// [`Optimizer::Adagrad`] with PyTorch's defaults.
    pub fn adagrad(lr: f64) -> Self {
        Self::Adagrad { lr, lr_decay: 0.0, initial_accumulator_value: 0.0, eps: 1e-10 }
    }

    /// [`Optimizer::Adam`] with PyTorch's defaults.
    pub fn adam(lr: f64) -> Self {
        Self::Adam { lr, beta1: 0.9, beta2: 0.999, eps: 1e-8 }
    }

    /// [`Optimizer::Ftrl`] with a beta of 1, and no penalties.
    pub fn ftrl(lr: f64) -> Self {
        Self::Ftrl { lr, beta: 1.0, l1: 0.0, l2: 0.0 }
    }

    /// Its learning rate, if it has one.
    pub fn lr(self) -> Option<f64> {
        match self {
            Self::Sgd { lr } | Self::Adagrad { lr, .. } | Self::Adam { lr, .. } | Self::Ftrl { lr, .. } => {
                Some(lr)
            }
            Self::Sum | Self::Assign => None,
        }
    }

    pub(super) fn check_lr(self, lr: f64) -> Result<()> {
        match self {
            Self::Sum | Self::Assign => {
                Err(misuse(format_args!("the optimizer {self:?} has no learning rate")))
            }
            // It divides by the rate.
            Self::Ftrl { .. } => check_positive("lr", lr),
            _ => check_not_negative("lr", lr),
        }
    }

    pub(super) fn check(self) -> Result<()> {
        self.lr().map_or(Ok(()), |lr| self.check_lr(lr))?;
        match self {
            Self::Adagrad { lr_decay, initial_accumulator_value, eps, .. } => {
                check_not_negative("lr_decay", lr_decay)?;
                check_not_negative("initial_accumulator_value", initial_accumulator_value)?;
                check_positive("eps", eps)
            }
            Self::Adam { beta1, beta2, eps, .. } => {
                for beta in [beta1, beta2] {
                    require("each beta", beta, (0.0..1.0).contains(&beta), "at least 0 and below 1")?;
                }
                check_positive("eps", eps)
            }
            Self::Ftrl { beta, l1, l2, .. } => [("beta", beta), ("l1", l1), ("l2", l2)]
                .into_iter()
                .try_for_each(|(name, value)| check_not_negative(name, value)),
            Self::Sgd { .. } | Self::Sum | Self::Assign => Ok(()),
        }
    }

    /// The arrays of state that follow each row's values, by their names in a checkpoint.
    pub(super) fn state_names(self) -> &'static [&'static str] {
        match self {
            Self::Adagrad { .. } => &["sum"],
            Self::Adam { .. } => &["exp_avg", "exp_avg_sq"],
            Self::Ftrl { .. } => &["z", "n"],
            Self::Sgd { .. } | Self::Sum | Self::Assign => &[],
        }
    }

    pub(super) fn initial_state(self) -> f32 {
        if let Self::Adagrad { initial_accumulator_value, .. } = self {
            initial_accumulator_value as f32
        } else {
            0.0
        }
    }

    /// The update of a table's step number `step`, which counts from 1.
    pub(super) fn update(self, lr: f32, step: u64, is_dense: bool) -> Update {
        let (rate, step) = (f64::from(lr), step as f64);
        match self {
            Self::Sgd { .. } => Update::Add { factor: -lr },
            Self::Adagrad { lr_decay, eps, .. } => {
                Update::Adagrad { rate: (rate / (1.0 + (step - 1.0) * lr_decay)) as f32, eps: eps as f32 }
            }
            Self::Adam { beta1, beta2, eps, .. } => {
                // `powf` would have every program in C link the C library of mathematics.
                let correction = (1.0 - libm::pow(beta2, step)).sqrt();
                // PyTorch's dense Adam adds eps after this correction, and its sparse one before.
                let eps = if is_dense { eps * correction } else { eps };
                Update::Adam {
                    rate: (rate * correction / (1.0 - libm::pow(beta1, step))) as f32,
                    gains: [beta1, beta2].map(|beta| (1.0 - beta) as f32),
                    eps: (eps as f32).max(f32::MIN_POSITIVE),
                }
            }
            Self::Ftrl { beta, l1, l2, .. } => {
                Update::Ftrl { lr, beta: beta as f32, l1: l1 as f32, l2: l2 as f32 }
            }
            Self::Sum => Update::Add { factor: 1.0 },
            Self::Assign => Update::Assign,
        }
    }
}

fn require(name: &str, value: f64, holds: bool, rule: &str) -> Result<()> {
    if holds && (value as f32).is_finite() {
        return Ok(());
    }
    Err(misuse(format_args!("the optimizer's {name} must be finite and {rule}, and not {value}")))
}

fn check_positive(name: &str, value: f64) -> Result<()> {
    require(name, value, value as f32 > 0.0, "above 0")
}

fn check_not_negative(name: &str, value: f64) -> Result<()> {
    require(name, value, value >= 0.0, "at least 0")
}

/// One step of an optimiser, with all that its rows have in common worked out.
#[derive(Clone, Copy)]
pub(super) enum Update {
    Add { factor: f32 },
    Adagrad { rate: f32, eps: f32 },
    Adam { rate: f32, gains: [f32; 2], eps: f32 },
    Ftrl { lr: f32, beta: f32, l1: f32, l2: f32 },
    Assign,
}

impl Update {
    /// `row` has the values, and then each array of state.
    #[inline]
    pub fn apply(self, row: &mut [f32], gradient: &[f32]) {
        let (values, state) = row.split_at_mut(gradient.len());
        match self {
            Self::Assign => values.copy_from_slice(gradient),
            Self::Add { factor } => {
                values.iter_mut().zip(gradient).for_each(|(value, g)| *value += factor * g)
            }
            Self::Adagrad { rate, eps } => {
                for ((value, g), sum) in values.iter_mut().zip(gradient).zip(state) {
                    *sum += g * g;
                    *value -= rate * (g / (sum.sqrt() + eps));
                }
            }
            Self::Adam { rate, gains, eps } => {
                let (means, squares) = state.split_at_mut(gradient.len());
                for (((value, g), mean), square) in values.iter_mut().zip(gradient).zip(means).zip(squares) {
                    *mean += (g - *mean) * gains[0];
                    *square += (g * g - *square) * gains[1];
                    *value -= rate * (*mean / (square.sqrt() + eps));
                }
            }
            Self::Ftrl { lr, beta, l1, l2 } => {
                let (zs, ns) = state.split_at_mut(gradient.len());
                for (((value, g), z), n) in values.iter_mut().zip(gradient).zip(zs).zip(ns) {
                    let old_root = n.sqrt();
                    *n += g * g;
                    *z += g - (n.sqrt() - old_root) / lr * *value;
                    let scale = (beta + n.sqrt()) / lr + l2;
                    *value = if z.abs() > l1 && scale > 0.0 { (l1.copysign(*z) - *z) / scale } else { 0.0 };
                }
            }
        }
    }
}
