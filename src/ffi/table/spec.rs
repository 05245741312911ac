//! A table's spec as C states it.

use crate::base::error::{Error, Result};
use crate::ffi::arguments::array;
use crate::table::{Initializer, Optimizer, Spec};

/// `torch.optim.SGD`, without momentum. It reads `lr`.
pub const PSLITE_OPTIMIZER_SGD: i32 = 0;
/// `torch.optim.Adagrad`. It reads `lr`, `lr_decay`, `initial_accumulator_value` and `eps`.
pub const PSLITE_OPTIMIZER_ADAGRAD: i32 = 1;
/// `torch.optim.SparseAdam`, or for a dense parameter `torch.optim.Adam`. It reads `lr`, `beta1`, `beta2` and `eps`.
pub const PSLITE_OPTIMIZER_ADAM: i32 = 2;
/// FTRL-Proximal. It reads `lr`, `beta`, `l1` and `l2`.
pub const PSLITE_OPTIMIZER_FTRL: i32 = 3;
/// Adds what is pushed.
pub const PSLITE_OPTIMIZER_SUM: i32 = 4;
/// Stores what is pushed.
pub const PSLITE_OPTIMIZER_ASSIGN: i32 = 5;

/// Every value is the initialiser's first argument.
pub const PSLITE_INITIALIZER_CONSTANT: i32 = 0;
/// The initialiser's arguments are the lower and the upper bound.
pub const PSLITE_INITIALIZER_UNIFORM: i32 = 1;
/// The initialiser's arguments are the mean and the standard deviation.
pub const PSLITE_INITIALIZER_NORMAL: i32 = 2;

/// What a table is, which `docs/tables.md` explains. Start from `pslite_table_spec_of`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct pslite_table_spec {
    /// The number of values in a row. A dense parameter has none.
    pub dim: usize,
    /// The `shape_len` lengths of a dense parameter, or null for a table of rows by id.
    pub shape: *const usize,
    pub shape_len: usize,
    /// A `PSLITE_OPTIMIZER_*`, which says which of the next nine fields it reads.
    pub optimizer: i32,
    pub lr: f64,
    pub lr_decay: f64,
    pub initial_accumulator_value: f64,
    pub eps: f64,
    pub beta1: f64,
    pub beta2: f64,
    pub beta: f64,
    pub l1: f64,
    pub l2: f64,
    /// A `PSLITE_INITIALIZER_*`.
    pub initializer: i32,
    pub initializer_arguments: [f64; 2],
    pub seed: u64,
    /// How many steps a worker may be ahead of the slowest. 0 is synchronous training, and -1 is no bound.
    pub staleness: i32,
    /// A row that was not used for more than this many steps is dropped. 0 is never.
    pub evict_after: u32,
}

/// The spec of an asynchronous table with this optimiser, and the defaults that Rust and Python have.
#[unsafe(no_mangle)]
pub extern "C" fn pslite_table_spec_of(dim: usize, optimizer: i32, lr: f64) -> pslite_table_spec {
    // SAFETY: zeros are valid for numbers and for a pointer.
    let zeros: pslite_table_spec = unsafe { std::mem::zeroed() };
    let spec = pslite_table_spec { dim, optimizer, lr, staleness: -1, ..zeros };
    let defaults = match optimizer {
        PSLITE_OPTIMIZER_SGD => Optimizer::sgd(lr),
        PSLITE_OPTIMIZER_ADAGRAD => Optimizer::adagrad(lr),
        PSLITE_OPTIMIZER_ADAM => Optimizer::adam(lr),
        PSLITE_OPTIMIZER_FTRL => Optimizer::ftrl(lr),
        _ => return spec,
    };
    let spec = match defaults {
        Optimizer::Adagrad { eps, .. } => pslite_table_spec { eps, ..spec },
        Optimizer::Adam { beta1, beta2, eps, .. } => pslite_table_spec { beta1, beta2, eps, ..spec },
        Optimizer::Ftrl { beta, .. } => pslite_table_spec { beta, ..spec },
        _ => spec,
    };
    match Spec::new(dim, defaults).initializer {
        Initializer::Normal { mean, std } => pslite_table_spec {
            initializer: PSLITE_INITIALIZER_NORMAL,
            initializer_arguments: [mean, std],
            ..spec
        },
        _ => spec,
    }
}

impl pslite_table_spec {
    /// # Safety
    /// `shape` is null, or has `shape_len` elements.
    pub(super) unsafe fn read(&self) -> Result<Spec> {
        let Self { lr, lr_decay, initial_accumulator_value, eps, beta1, beta2, beta, l1, l2, .. } = *self;
        let optimizer = match self.optimizer {
            PSLITE_OPTIMIZER_SGD => Optimizer::Sgd { lr },
            PSLITE_OPTIMIZER_ADAGRAD => Optimizer::Adagrad { lr, lr_decay, initial_accumulator_value, eps },
            PSLITE_OPTIMIZER_ADAM => Optimizer::Adam { lr, beta1, beta2, eps },
            PSLITE_OPTIMIZER_FTRL => Optimizer::Ftrl { lr, beta, l1, l2 },
            PSLITE_OPTIMIZER_SUM => Optimizer::Sum,
            PSLITE_OPTIMIZER_ASSIGN => Optimizer::Assign,
            other => return Err(Error::misuse(format_args!("{other} is no PSLITE_OPTIMIZER_*"))),
        };
        let initializer = match (self.initializer, self.initializer_arguments) {
            (PSLITE_INITIALIZER_CONSTANT, [value, _]) => Initializer::Constant { value },
            (PSLITE_INITIALIZER_UNIFORM, [low, high]) => Initializer::Uniform { low, high },
            (PSLITE_INITIALIZER_NORMAL, [mean, std]) => Initializer::Normal { mean, std },
            (other, _) => return Err(Error::misuse(format_args!("{other} is no PSLITE_INITIALIZER_*"))),
        };
        let mut spec = match self.shape.is_null() {
            true => Spec::new(self.dim, optimizer),
            // SAFETY: as the caller promises.
            false => Spec::dense(unsafe { array(self.shape, self.shape_len, "shape") }?, optimizer),
        };
        spec.staleness = self.staleness.try_into().ok();
        spec.evict_after = Some(self.evict_after).filter(|&steps| steps > 0);
        Ok(spec.initializer(initializer).seed(self.seed))
    }
}
