//! Under another launcher: Open MPI itself, and the variables of the others.

use std::process::Command;

use super::launch;
use crate::harness::{Process, built, isolated};
use crate::program::ExpectError;

const SAY_PLACE: &str =
    "echo $NODE of $DMLC_NUM_SERVER+$DMLC_NUM_WORKER at $DMLC_PS_ROOT_URI $DMLC_PS_ROOT_PORT";
const BATCH_SCRIPT: &str = "SLURM_JOB_ID=77 SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_JOB_NODELIST=gpu[01-09]";
/// What `srun` adds to a batch script's variables.
const STEP: &str =
    "SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=5 SLURM_STEP_NUM_NODES=2 SLURM_STEP_NODELIST=gpu[07-08]";

/// A launch with these `NAME=value` words as its variables. Of two values for a name, the later counts.
fn under(variables: &str, options: &str) -> Command {
    let mut command = launch(options, SAY_PLACE);
    command.envs(variables.split_whitespace().map(|pair| pair.split_once('=').unwrap()));
    command
}

#[track_caller]
fn place(variables: &str, options: &str) -> String {
    Process::run(&mut under(variables, options), 0).stdout().trim_end().into()
}

fn srun(variables: &str) -> String {
    format!("{BATCH_SCRIPT} {STEP} {variables}")
}

fn mpirun(ranks: u32, launch: &Command) -> Command {
    let mut command = isolated("mpirun");
    command.args("--allow-run-as-root --oversubscribe --bind-to none --mca oob_tcp_if_include lo".split(' '));
    command.args(["--mca", "plm", "isolated", "-n", &ranks.to_string()]);
    command.arg(launch.get_program()).args(launch.get_args()).env("CASES", built("build/tests/conformance"));
    command
}

#[test]
fn open_mpi_runs_a_job_with_nothing_but_the_number_of_servers() {
    let script = r#"echo rank $OMPI_COMM_WORLD_RANK is $NODE; exec "$CASES" round_trips"#;
    let mut lines = Process::run(&mut mpirun(5, &launch("-s 2", script)), 0).stdout().sorted_lines();
    lines.retain(|line| line.starts_with("rank "));
    let nodes = ["scheduler", "server0", "server1", "worker0", "worker1"].iter().enumerate();
    assert_eq!(lines, nodes.map(|(rank, node)| format!("rank {rank} is {node}")).collect::<Vec<_>>());
}

#[test]
fn open_mpi_with_too_few_ranks_fails_with_both_numbers() {
    let job = Process::run(&mut mpirun(1, &launch("-s 2 -w 4", "true")), 2);
    job.expect_error(&["need 7 ranks", "has started 1"]);
}

#[test]
fn the_node_takes_the_launchers_place() {
    let mut command = launch("-s 1 -w 1 --root localhost", "echo $$; exit 9");
    let job = Process::run(command.env("JOB_COMPLETION_INDEX", "2"), 9);
    assert_eq!(job.stdout(), format!("{}\n", job.pid()));
}

#[test]
fn the_innermost_launcher_gives_the_rank() {
    let hydra = "PMI_RANK=3 PMI_SIZE=5 MPI_LOCALNRANKS=5";
    let open_mpi = "OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_SIZE=4 PMIX_RANK=2";
    for (variables, options, expected) in [
        (srun(""), "", "scheduler of 2+2 at gpu07"),
        (srun("SLURM_PROCID=4 JOB_COMPLETION_INDEX=0"), "", "worker1 of 2+2 at gpu07"),
        (srun("SLURM_PROCID=1 PMI_RANK=1 PMI_SIZE=5"), "", "server0 of 2+2 at gpu07"),
        (srun("SLURM_PROCID=1 PMIX_RANK=1 PMIX_NAMESPACE=slurm.pmix.77.0"), "", "server0 of 2+2 at gpu07"),
        (srun(hydra), "", "worker0 of 2+2 at 127.0.0.1"),
        (srun(open_mpi), "", "server1 of 2+1 at 127.0.0.1"),
        (srun("PMIX_RANK=5 PMIX_NAMESPACE=prterun-a-1@1"), "-w 3 --root a", "worker2 of 2+3 at a"),
        ("JOB_COMPLETION_INDEX=3".into(), "-w 1 --root job-0.job", "worker0 of 2+1 at job-0.job"),
    ] {
        assert_eq!(
            place(&variables, &format!("-s 2 --port 1 {options}")),
            format!("{expected} 1"),
            "{variables}"
        );
    }
}

#[test]
fn a_batch_script_a_shell_of_salloc_and_the_local_option_run_the_whole_job() {
    for (variables, options) in [
        (BATCH_SCRIPT.into(), ""),
        (srun("SLURM_STEP_ID=4294967290"), ""),
        (srun("SLURM_STEP_ID=-6"), ""),
        (srun("OMPI_COMM_WORLD_RANK=junk"), "--local"),
    ] {
        let output = place(&variables, &format!("-s 1 -w 1 {options}"));
        assert_eq!(output.matches(" of 1+1 at 127.0.0.1 ").count(), 3, "{variables}");
    }
}

#[test]
fn the_schedulers_address_is_given_or_derived() {
    let inherited = "DMLC_PS_ROOT_URI=b DMLC_PS_ROOT_PORT=2";
    for (variables, options, expected) in [
        (inherited, "", "b 2"),
        (inherited, "--root a", "a 2"),
        (inherited, "--root a:1", "a 1"),
        (inherited, "--root fd00::1:9 --port 1", "fd00::1:9 1"),
        (inherited, "--root [fd00::1]:9", "[fd00::1] 9"),
        ("SLURM_STEP_NUM_NODES=1", "--port 1", "127.0.0.1 1"),
        ("SLURM_STEP_NODELIST=a-1,b[1-2]", "--port 1", "a-1 1"),
        ("SLURM_STEP_NODELIST=r[2-3]-n[007,009-012]x,b", "--port 1", "r2-n007x 1"),
    ] {
        assert_eq!(
            place(&srun(variables), &format!("-s 1 {options}")),
            format!("scheduler of 1+3 at {expected}")
        );
    }
    assert_eq!(place("JOB_COMPLETION_INDEX=1", "-s 1 -w 1 --root a"), "server0 of 1+1 at a 9000");
}

#[test]
fn the_tasks_of_a_step_agree_on_a_port_that_the_next_step_does_not_share() {
    let port =
        |variables| place(&srun(variables), "-s 1").rsplit(' ').next().unwrap().parse::<u16>().unwrap();
    assert!((20_000..30_000).contains(&port("")));
    assert_eq!(port(""), port("SLURM_PROCID=3"));
    assert_ne!(port(""), port("SLURM_STEP_ID=1"));
    assert_ne!(port(""), port("SLURM_JOB_ID=78"));
}

#[test]
fn what_cannot_work_fails_at_once_and_says_what_to_set() {
    let two_hosts = srun("OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_SIZE=2");
    for (variables, options, texts) in [
        (&*srun(""), "-s 2 -w 4", ["need 7 ranks", "has started 5"]),
        (&srun(""), "-s 4", ["need 6 ranks", "has started 5"]),
        (&srun("SLURM_PROCID=x"), "-s 1", ["SLURM_PROCID=\"x\"", "not a whole number"]),
        (&srun("SLURM_DISTRIBUTION=arbitrary"), "-s 1", ["--root", "DMLC_PS_ROOT_URI"]),
        (&srun("SLURM_STEP_NODELIST=gpu[1"), "-s 1", ["--root", "DMLC_PS_ROOT_URI"]),
        (&srun("DMLC_PS_ROOT_URI=127.0.0.1"), "-s 1", ["several hosts", "127.0.0.1"]),
        (&srun("DMLC_PS_ROOT_PORT=0"), "-s 1", ["DMLC_PS_ROOT_PORT=\"0\"", "1 to 65535"]),
        (&srun(""), "-s 1 --root a:1 --port 2", ["port 1", "names 2"]),
        (&srun("PS_RECOVERY_TIMEOUT=9"), "-s 1 --restarts 1", ["--restarts", "local job"]),
        (&two_hosts, "-s 1", ["--root", "DMLC_PS_ROOT_URI"]),
        ("PMI_RANK=0 PMI_SIZE=3 MPI_LOCALNRANKS=3", "-s 1", ["--port", "DMLC_PS_ROOT_PORT"]),
        ("JOB_COMPLETION_INDEX=0", "-s 1 -w 1", ["--root", "--local"]),
        ("JOB_COMPLETION_INDEX=0", "-s 1 --root a", ["--workers", "JOB_COMPLETION_INDEX"]),
        ("JOB_COMPLETION_INDEX=3", "-s 1 -w 1 --root a", ["JOB_COMPLETION_INDEX=3", "need 3 ranks"]),
    ] {
        Process::run(&mut under(variables, options), 2).expect_error(&texts);
    }
}
