//! Interfaces, ports, limits and same-host paths.

use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::process::Command;

use super::{Report, doctor_of};
use crate::harness::Node::Worker;
use crate::harness::isolated;
use crate::program::plan_of;

/// Runs `command` under the limit that these options of `ulimit` set.
fn limited(limit: &str, command: &Command) -> Command {
    let mut shell = isolated("sh");
    shell.args(["-c", &format!("ulimit {limit} && exec \"$@\""), "sh"]).arg(command.get_program());
    shell.args(command.get_args()).envs(command.get_envs().map(|(name, value)| (name, value.unwrap())));
    shell
}

/// Makes a system call fail, as a container's seccomp profile does.
fn forbid(call: libc::c_long, command: &mut Command) -> &mut Command {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, k, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ, call as u32, 1),
        step(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    // SAFETY: the child only makes system calls, and the filter outlives the one that reads it.
    unsafe {
        command.pre_exec(move || {
            nix::sys::prctl::set_no_new_privs()?;
            let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
            let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
            Ok(nix::Error::result(libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const filter)).map(drop)?)
        })
    }
}

#[test]
fn an_interface_must_exist() {
    let plan = plan_of(1, 1);
    Report::of(doctor_of(&plan, "worker").env("DMLC_INTERFACE", "lo"), 0).expect(
        "network.choice",
        "ok",
        &["(lo)"],
    );
    Report::of(doctor_of(&plan, "worker").env("DMLC_INTERFACE", "nosuch0"), 1).expect(
        "network.choice",
        "error",
        &["nosuch0", "lo (127.0.0.1)"],
    );
}

#[test]
fn a_taken_port_is_a_warning_and_a_full_range_an_error() {
    let (plan, taken) = (plan_of(1, 1), TcpListener::bind("127.0.0.1:0").unwrap());
    let port = taken.local_addr().unwrap().port().to_string();
    Report::of(doctor_of(&plan, "server").env("DMLC_PORT", &port), 0).expect(
        "network.port",
        "warning",
        &[&port],
    );
    for only in [port, plan.root.port().to_string()] {
        Report::of(doctor_of(&plan, "server").env("PS_PORT_RANGE", only), 1).expect(
            "network.port_range",
            "error",
            &[": 0"],
        );
    }
    Report::of(doctor_of(&plan, "server").env("PS_PORT_RANGE", "10000-19999"), 0).expect(
        "network.port_range",
        "ok",
        &["at least 2"],
    );
}

#[test]
fn limits_are_held_against_the_role_and_the_size_of_the_job() {
    let plan = plan_of(1, 2).set("DMLC_NUM_WORKER", 1_000_000);
    Report::of(&mut limited("-n 256", &doctor_of(&plan, "worker")), 0).expect(
        "limits.open_files",
        "ok",
        &["2 peers"],
    );
    Report::of(&mut limited("-n 64", &doctor_of(&plan, "worker")), 0).expect(
        "limits.open_files",
        "warning",
        &["64 files"],
    );
    Report::of(&mut limited("-n 256", &doctor_of(&plan, "server")), 1)
        .expect("limits.open_files", "error", &["1000000 peers", "hard limit"])
        .expect("limits.backlog", "warning", &["net.core.somaxconn=1000000"]);
    Report::of(&mut limited("-v 100000", &doctor_of(&plan, "worker")), 1)
        .expect("limits.memory", "warning", &["address space", "ulimit -v"])
        .expect("limits.threads", "error", &["ulimit -v"]);
}

#[test]
fn the_lack_of_shared_memory_is_an_error_only_if_the_settings_need_it() {
    let plan = plan_of(1, 1);
    Report::of(&mut limited("-f 100", &doctor_of(&plan, "worker")), 0).expect(
        "same_host.shared_memory",
        "warning",
        &["cannot make a segment", "ulimit -f"],
    );
    Report::of(forbid(libc::SYS_memfd_create, doctor_of(&plan, "worker").env("PS_TRANSPORT", "shm")), 1)
        .expect("same_host.shared_memory", "error", &["not permitted", "memfd_create"]);
}

#[test]
fn direct_copies_are_tried_as_a_job_would_make_them() {
    let plan = plan_of(1, 1);
    let forbidden = |copy: &str, status| {
        Report::of(
            forbid(libc::SYS_process_vm_readv, doctor_of(&plan, "worker").env("PS_SHM_COPY", copy)),
            status,
        )
    };
    forbidden("auto", 0).expect("same_host.direct_copy", "warning", &["copied twice", "not permitted"]);
    forbidden("direct", 1).expect("same_host.direct_copy", "error", &["PS_SHM_COPY=ring"]);

    let report = Report::of(&mut doctor_of(&plan, "worker"), 0);
    let job = plan.cast(Worker(0), "round_trips_on_cue").start().joined();
    let is_direct = job[Worker(0)].stdout().contains("linked by shm direct");
    report.expect("same_host.direct_copy", if is_direct { "ok" } else { "warning" }, &[]);
}

#[test]
fn the_schedulers_port_is_not_offered_to_a_node_on_its_host() {
    let plan = plan_of(1, 1);
    let report = Report::of(doctor_of(&plan, "server").env("PORT", plan.root.port().to_string()), 0);
    report.expect("network.port", "warning", &["it is DMLC_PS_ROOT_PORT"]);
    let report = Report::of(doctor_of(&plan, "scheduler").env("DMLC_USE_KUBERNETES", "1"), 0);
    report.expect("network.choice", "ok", &["every address"]);
}
