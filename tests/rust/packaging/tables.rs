//! Tables from C++. `tests/python` tests their rules.

use crate::dialects::build;
use crate::job::{output_of, start_job};

#[test]
fn cxx_has_every_optimiser_dense_parameters_and_checkpoints() {
    let folder = tempfile::tempdir().unwrap();
    let (program, checkpoints) = (build(&folder, "tables.cc", &[]), folder.path().join("checkpoints"));
    let mut job = start_job(&program, 2, 1, &[("FOLDER", checkpoints.to_str().unwrap())]);
    assert_eq!(output_of(&mut job), "done\n");
    assert!(checkpoints.join("saved/manifest.json").exists());
}
