//! Tables from C++. `tests/python` tests their rules.

use crate::dialects::build;
use crate::harness::Node::{Server, Worker};
use crate::harness::side_by_side;
use crate::job::{output_of, start_job};

#[test]
fn cxx_has_every_optimiser_dense_parameters_checkpoints_and_replicas() {
    let folder = tempfile::tempdir().unwrap();
    let (program, checkpoints) = (build(&folder, "tables.cc", &[]), folder.path().join("checkpoints"));
    let mut job = start_job(&program, 2, 1, &[("FOLDER", checkpoints.to_str().unwrap())]);
    assert_eq!(output_of(&mut job), "done\n");
    assert!(checkpoints.join("saved/manifest.json").exists());

    let outcomes = [("REPLICAS", "sum 11, steps 2\n"), ("FALL_BACK", "sum 1, steps 1\nfell back to early\n")];
    side_by_side(outcomes, |(option, outcome)| {
        let checkpoints = folder.path().join(option);
        let settings =
            [("FOLDER", checkpoints.to_str().unwrap()), ("PS_RECOVERY_TIMEOUT", "50"), (option, "2")];
        let mut job = start_job(&program, 2, 1, &settings);
        job[Worker(0)].await_line("pushed");
        job[Server(1)].kill();
        job.add(Server(1));
        assert_eq!(output_of(&mut job), format!("pushed\n{outcome}"));
    });
}
