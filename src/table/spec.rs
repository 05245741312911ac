//! What a table is. Every worker that opens it must say the same.

use serde::{Deserialize, Serialize};

use super::initializer::Initializer;
use super::optimizer::Optimizer;
use super::support::misuse;
use crate::Result;

const MOST_DIM: usize = 1 << 16;
const MOST_DENSE_VALUES: usize = 1 << 34;
const MOST_IDLE_STEPS: u32 = 1 << 29;
const MOST_NAME_BYTES: usize = 255;
/// A dense parameter is cut into rows of this many values, which are spread over the servers like any others.
const DENSE_DIM: usize = 1024;

/// The shape of a table, and the rules by which its rows start, learn and expire.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Spec {
    /// The number of values in a row, from 1 to 65,536.
    pub dim: usize,
    /// The shape of a dense parameter. `None` for a table of rows by id.
    pub shape: Option<Vec<usize>>,
    /// What a push does.
    pub optimizer: Optimizer,
    /// What a row starts with.
    pub initializer: Initializer,
    /// The seed of the initialiser.
    pub seed: u64,
    /// How many steps a worker may be ahead of the slowest. 0 is synchronous training, and `None` is no bound.
    pub staleness: Option<u32>,
    /// A row that was neither pulled nor pushed for more than this many of the table's steps is dropped.
    pub evict_after: Option<u32>,
}

impl Spec {
    /// An asynchronous table that keeps its rows. With SGD, Adagrad and Adam they start from a normal distribution with a
    /// standard deviation of 0.01, and otherwise from zeros.
    pub fn new(dim: usize, optimizer: Optimizer) -> Self {
        let initializer = match optimizer {
            Optimizer::Sum | Optimizer::Assign | Optimizer::Ftrl { .. } => {
                Initializer::Constant { value: 0.0 }
            }
            _ => Initializer::Normal { mean: 0.0, std: 0.01 },
        };
        Self { dim, shape: None, optimizer, initializer, seed: 0, staleness: None, evict_after: None }
    }

    /// A dense parameter, with the defaults of [`new`](Self::new).
    pub fn dense(shape: &[usize], optimizer: Optimizer) -> Self {
        Self { shape: Some(shape.into()), ..Self::new(values_in(shape).min(DENSE_DIM), optimizer) }
    }

    /// This spec with another initialiser.
    #[must_use]
    pub fn initializer(self, initializer: Initializer) -> Self {
        Self { initializer, ..self }
    }

    /// This spec with another seed.
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// This spec with a bound on staleness.
    #[must_use]
    pub fn staleness(self, steps: u32) -> Self {
        Self { staleness: Some(steps), ..self }
    }

    /// This spec with rows that expire.
    #[must_use]
    pub fn evict_after(self, steps: u32) -> Self {
        Self { evict_after: Some(steps), ..self }
    }

    /// The number of values of a dense parameter.
    pub(super) fn dense_values(&self) -> Option<usize> {
        self.shape.as_deref().map(values_in)
    }

    /// The floats of a row with its optimiser's state.
    pub(super) fn width(&self) -> usize {
        self.dim * (1 + self.optimizer.state_names().len())
    }

    pub(super) fn check(&self, name: &str) -> Result<()> {
        if !(1..=MOST_NAME_BYTES).contains(&name.len()) {
            let bytes = name.len();
            return Err(misuse(format_args!(
                "a table's name has 1 to {MOST_NAME_BYTES} bytes, and not {bytes}"
            )));
        }
        self.check_fields().map_err(|error| misuse(format_args!("table {name:?}: {error}")))
    }

    fn check_fields(&self) -> Result<()> {
        let Self { dim, evict_after, .. } = *self;
        if let Some(values) = self.dense_values() {
            if !(1..=MOST_DENSE_VALUES).contains(&values) {
                return Err(misuse(format_args!("a dense parameter has 1 to 2^34 values, and not {values}")));
            }
            if evict_after.is_some() {
                return Err(misuse("a dense parameter cannot have evict_after"));
            }
        }
        if !(1..=MOST_DIM).contains(&dim) {
            return Err(misuse(format_args!("dim must be from 1 to {MOST_DIM}, and not {dim}")));
        }
        if let Some(steps) = evict_after.filter(|steps| !(1..=MOST_IDLE_STEPS).contains(steps)) {
            return Err(misuse(format_args!(
                "evict_after must be from 1 to {MOST_IDLE_STEPS}, and not {steps}"
            )));
        }
        self.optimizer.check().and(self.initializer.check())
    }

    /// The first field that differs, with this spec's value and the other's.
    pub(super) fn difference(&self, other: &Self) -> Option<Difference> {
        self.layout_difference(other)
            .or_else(|| differ("optimizer", &self.optimizer, &other.optimizer))
            .or_else(|| differ("initializer", &self.initializer, &other.initializer))
            .or_else(|| differ("seed", &self.seed, &other.seed))
            .or_else(|| differ("staleness", &self.staleness, &other.staleness))
            .or_else(|| differ("evict_after", &self.evict_after, &other.evict_after))
    }

    /// The first difference that keeps the rows of one spec from serving the other.
    pub(super) fn layout_difference(&self, other: &Self) -> Option<Difference> {
        let has_other_state = self.optimizer.state_names() != other.optimizer.state_names();
        differ("shape", &self.shape, &other.shape)
            .or_else(|| differ("dim", &self.dim, &other.dim))
            .or_else(|| differ("optimizer", &self.optimizer, &other.optimizer).filter(|_| has_other_state))
    }
}

/// One field of two specs, each as `name=value`.
pub(super) type Difference = [String; 2];

fn differ<T: PartialEq + Serialize>(name: &str, own: &T, other: &T) -> Option<Difference> {
    // JSON reads the same to the users of every language.
    let show = |value| format!("{name}={}", serde_json::to_string(value).expect("a spec is plain data"));
    (own != other).then(|| [own, other].map(show))
}

fn values_in(shape: &[usize]) -> usize {
    shape.iter().fold(1, |values, &length| values.saturating_mul(length))
}
