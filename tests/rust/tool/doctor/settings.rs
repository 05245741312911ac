//! Values and names.

use super::{Report, doctor_of};
use crate::harness::Process;
use crate::program::{plan_of, pslite};

#[test]
fn every_bad_value_is_reported_and_the_other_checks_go_on() {
    let plan = plan_of(2, 1).set("DMLC_NUM_SERVER", "four").set("PS_TRANSPORT", "pigeon").set("DMLC_RANK", 2);
    let report = Report::of(&mut doctor_of(&plan.set("PS_DROP_MSG", 5), "worker"), 1);
    report
        .expect("settings.values", "error", &["DMLC_NUM_SERVER=\"four\"", "0 to 1000000"])
        .expect("settings.values", "error", &["PS_TRANSPORT=\"pigeon\"", "shm"])
        .expect("settings.values", "error", &["DMLC_RANK=\"2\" is too high"])
        .expect("settings.effects", "warning", &["PS_DROP_MSG", "PS_RESEND=1"])
        .expect("scheduler.handshake", "note", &["nothing listens"]);
    assert_eq!(report.0["errors"], 3);
}

#[test]
fn a_node_needs_every_required_setting_and_may_be_joint() {
    let plan = plan_of(1, 1);
    Report::of(doctor_of(&plan, "server").env_remove("DMLC_PS_ROOT_URI"), 1).expect(
        "settings.values",
        "error",
        &["DMLC_PS_ROOT_URI", "is not set"],
    );
    for role in ["Joint", "'joint' # both"] {
        Report::of(&mut doctor_of(&plan, role), 0).expect("settings.values", "ok", &[]);
    }
}

#[test]
fn misspelt_names_are_caught() {
    let mistakes = [
        ("DMLC_NUM_WORKERS", "DMLC_NUM_WORKER"),
        ("DLMC_ROLE", "DMLC_ROLE"),
        ("DMLC_ROLE ", "DMLC_ROLE"),
        ("dmlc_interface", "DMLC_INTERFACE"),
        ("DMLC_PS_ROOT_URL", "DMLC_PS_ROOT_URI"),
        ("DMLC_ROOT_PORT", "DMLC_PS_ROOT_PORT"),
        ("DMLC_VERBOSE", "PS_VERBOSE"),
        ("PS_STALL_TIMOUT", "PS_STALL_TIMEOUT"),
        ("PS_TOKEN", "PS_JOB_TOKEN"),
        ("BYTEPS_ENABLE_ICP", "BYTEPS_ENABLE_IPC"),
    ];
    let report = Report::of(pslite("doctor --json").envs(mistakes.map(|(name, _)| (name, "1"))), 0);
    for (name, meant) in mistakes {
        report.expect(
            "settings.spelling",
            "warning",
            &[&format!("{name:?}"), &format!("rename it to {meant},")],
        );
    }
}

#[test]
fn the_variables_of_other_software_raise_no_alarm() {
    let names = "
        BYTEPS_ENABLE_ASYNC BYTEPS_ENABLE_GDB BYTEPS_FORCE_DISTRIBUTED BYTEPS_GLOBAL_RANK BYTEPS_LOCAL_RANK
        BYTEPS_LOCAL_SIZE BYTEPS_LOG_LEVEL BYTEPS_MIXED_MODE_BOUND BYTEPS_NCCL_GROUP_SIZE BYTEPS_PARTITION_BYTES
        BYTEPS_SERVER_ENGINE_THREAD BYTEPS_SOCKET_PATH BYTEPS_UCX_HOME DMLC_CORE DMLC_HOME DMLC_JOB_CLUSTER
        DMLC_NUM_ATTEMPT DMLC_NUM_PORTS DMLC_SERVER_CORES DMLC_SERVER_ID DMLC_TASK_ID DMLC_TRACKER_PORT
        DMLC_TRACKER_URI DMLC_WORKER_CORES MXNET_KVSTORE_BIGARRAY_BOUND NUM_KEY_PER_SERVER LOG_DURATION
        BENCHMARK_NTHREAD PS1 PS4 PS_FORMAT PS_PERSONALITY PS_PATH PS_KEY_LOG PSLITE_UCX_TLS UCX_TLS OS_VERBOSE
        MPS_VERBOSE VERBOSE port PORTS RANK";
    let report =
        Report::of(pslite("doctor --json").envs(names.split_whitespace().map(|name| (name, "1"))), 0);
    assert!(report.of_check("settings.spelling").is_empty(), "{:#?}", report.of_check("settings.spelling"));
}

#[test]
fn the_token_is_never_shown_under_any_name() {
    for words in ["doctor", "doctor --json"] {
        let names = ["PS_JOB_TOKEN", "PS_JOB_TOKN", "ps_job_token", "DMLC_JOB_TOKEN"];
        let stdout = Process::run(pslite(words).envs(names.map(|name| (name, "sesame"))), 0).stdout();
        assert!(names.iter().all(|name| stdout.contains(name)) && !stdout.contains("sesame"), "{stdout}");
    }
}
