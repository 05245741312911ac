//! Which CUDA driver the nodes get: the test double, or with `PSLITE_TEST_GPU=real` the host's own.

use std::env;

use super::host::skip;
use super::programs::built;

pub fn is_real() -> bool {
    env::var_os("PSLITE_TEST_GPU").is_some_and(|kind| kind == "real")
}

/// Whether the nodes get the double. If not, says that the running test is skipped.
pub fn has_double() -> bool {
    if is_real() {
        skip("it needs the double of CUDA's driver");
    }
    !is_real()
}

/// The variable that puts the double in the place of the driver.
pub fn double() -> (&'static str, String) {
    let folder = built("build/tests/cuda/libcuda.so").with_file_name("");
    ("LD_LIBRARY_PATH", folder.display().to_string())
}

/// The variables by which a process finds the chosen driver.
pub fn driver() -> Vec<(&'static str, String)> {
    if !is_real() {
        return vec![double()];
    }
    let inherited = |name| Some((name, env::var(name).ok()?));
    ["LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES"].into_iter().filter_map(inherited).collect()
}
