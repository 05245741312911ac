//! The kit that `make test-gpu` runs, from a copy in another folder and on the test double of CUDA's driver.

use std::process::Command;

use tempfile::TempDir;

use crate::harness::{Process, built, cuda};

/// One quick case. The others run with the conformance tests.
const ONE_TEST: &str = "gpu::guest::each_threads_cuda_state_stays_as_it_was::tcp";

fn run_kit(variables: &[(&str, &str)], arguments: &[&str], code: i32) -> Process {
    let folder = TempDir::with_prefix("a kit").unwrap();
    Process::run(Command::new("cp").arg("-R").arg(built("build/tests/gpu-kit/.")).arg(folder.path()), 0);
    let mut command = Command::new(folder.path().join("run.sh"));
    command.env_clear().envs(variables.iter().copied()).current_dir("/");
    Process::run(command.args(["--double", "--small"]).args(arguments), code)
}

#[test]
#[ignore = "`make test-gpu-kit` runs it"]
fn every_part_runs_and_the_figures_are_labelled() {
    // A job's leftovers must not reach the kit's jobs.
    let ended = run_kit(&[("DMLC_ROLE", "worker")], &["--filter", ONE_TEST], 0);
    let stdout = ended.stdout();
    let (_, summary) = stdout.split_once("== Summary").unwrap();
    let ratios = [
        "staged push, tcp",
        "staged pull, tcp",
        "staged push, shm",
        "staged pull, shm",
        "IPC push",
        "IPC pull",
    ];
    for ratio in ratios {
        let row = summary.lines().find(|line| line.contains(ratio));
        assert!(row.is_some_and(|row| row.ends_with("not judged: the double")), "{summary}");
    }
    assert!(summary.contains("Of the conformance tests, 1 passed"), "{summary}");
    assert!(summary.ends_with("the figures mean nothing.\nPASSED\n"), "{summary}");
    assert_eq!(stdout.lines_with("GPU memory, in all rounds").len(), stdout.lines_with("-- Over ").len());
}

#[test]
#[ignore = "`make test-gpu-kit` runs it"]
fn a_transfer_by_another_path_than_the_expected_fails_it() {
    let ended = run_kit(&[("PS_GPU_IPC", "0")], &["speeds"], 1);
    ended.stdout().expect("FAILED: IPC push: only 0 of ");
    ended.stdout().expect("FAILED: IPC pull: only 0 of ");
}

#[test]
#[ignore = "`make test-gpu-kit` runs it"]
fn it_fails_if_no_test_ran() {
    let ended = run_kit(&[], &["tests", "--filter", "no test has this name"], 1);
    ended.stdout().expect("FAILED: none of the conformance tests ran");
}

#[test]
#[ignore = "`make test-gpu-kit` runs it"]
fn it_fails_without_a_gpu() {
    run_kit(&[("CUDA_DOUBLE_DEVICES", "0")], &[], 3).stderr().expect("there is no GPU to test");
}

#[test]
#[ignore = "`make test-gpu-kit` runs it"]
fn the_double_never_passes_for_a_gpu() {
    let mut command = Command::new(built("build/tests/gpu-kit/run.sh"));
    Process::run(command.env_clear().envs([cuda::double()]), 3)
        .stderr()
        .expect("the driver is the test double");
}
