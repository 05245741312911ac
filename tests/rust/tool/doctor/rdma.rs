//! The checks of RDMA.

use super::{Report, doctor_of};
use crate::harness::{built, isolated};
use crate::program::{plan_of, pslite, pslite_for};

#[test]
fn a_missing_library_is_an_error_only_where_rdma_is_asked_for() {
    let plan = plan_of(1, 1)
        .set("LD_PRELOAD", built("build/tests/faulty_verbs.so").display())
        .set("VERBS_FAULT", "absent");
    Report::of(pslite_for(&plan, "doctor --json").env_remove("DMLC_PS_ROOT_PORT"), 0).expect(
        "rdma.devices",
        "note",
        &["will use TCP", "libibverbs cannot be loaded"],
    );
    Report::of(&mut doctor_of(&plan.set("DMLC_ENABLE_RDMA", 1), "worker"), 1).expect(
        "rdma.devices",
        "error",
        &["install rdma-core", "PS_TRANSPORT=tcp"],
    );
}

#[test]
#[ignore = "`make test-rdma` runs it"]
fn a_device_is_described_and_tried() {
    Report::of(&mut pslite("doctor --json"), 0)
        .expect("rdma.port", "note", &["is active, with MTU", "Its GIDs: 0 is fe80::"])
        .expect("rdma.cache", "ok", &["can be used in place, by "])
        .expect("rdma.loopback", "ok", &["has written to itself"]);
}

#[test]
#[ignore = "`make test-rdma` runs it"]
fn a_transfer_that_fails_is_found() {
    let mut doctor = pslite("doctor --json");
    doctor.env("LD_PRELOAD", built("build/tests/faulty_verbs.so")).env("VERBS_FAULT", "astray");
    Report::of(doctor.env("PS_TRANSPORT", "rdma").env("PS_PEER_TIMEOUT", "1"), 1).expect(
        "rdma.loopback",
        "error",
        &["retry counter exceeded", "PS_RDMA_GID_INDEX"],
    );
}

#[test]
#[ignore = "`make test-rdma` runs it"]
fn little_locked_memory_is_a_warning() {
    // In a user namespace the limit binds root too.
    let mut doctor = isolated("unshare");
    doctor
        .args(["--user", "prlimit", "--memlock=1048576"])
        .arg(built("build/pslite"))
        .args(["doctor", "--json"]);
    Report::of(&mut doctor, 0)
        .expect("rdma.locked_memory", "warning", &["1.0 MiB of memory may be locked", "ulimit -l unlimited"])
        .expect("rdma.loopback", "ok", &[]);
}
