//! Whole environments, read as a node would read them.

mod docs;
mod spellings;

use std::time::Duration;

use super::{Config, ConfigError, Role, ShmCopy, TransportChoice};

const WORKER: [(&str, &str); 5] = [
    ("DMLC_ROLE", "worker"),
    ("DMLC_NUM_WORKER", "4"),
    ("DMLC_NUM_SERVER", "2"),
    ("DMLC_PS_ROOT_URI", "127.0.0.1"),
    ("DMLC_PS_ROOT_PORT", "9000"),
];

/// Reads a worker's environment, changed by `NAME=value` words.
fn read(changes: &str) -> Result<Config, ConfigError> {
    let changes = changes.split_whitespace().map(|word| word.split_once('=').unwrap());
    Config::from_pairs(WORKER.into_iter().chain(changes))
}

fn good(changes: &str) -> Config {
    read(changes).unwrap()
}

fn only_problem(changes: &str) -> String {
    let [problem] = read(changes).expect_err(changes).problems.try_into().unwrap();
    problem
}

fn only_warning(changes: &str) -> String {
    let [warning] = good(changes).warnings.try_into().unwrap();
    warning
}

#[test]
fn five_settings_are_enough() {
    let config = good("");
    let minute = Some(Duration::from_secs(60));
    assert_eq!((config.role(), config.num_workers, config.num_servers), (Role::Worker, 4, 2));
    assert_eq!((config.root_host.as_str(), config.root_port), ("127.0.0.1", 9000));
    assert_eq!((config.node_host, config.interface, config.port, config.rank), (None, None, None, None));
    assert_eq!((config.transport, config.shm_copy), (TransportChoice::Auto, ShmCopy::Auto));
    assert_eq!((config.start_timeout, config.stall_timeout), (Some(Duration::from_secs(1800)), None));
    assert_eq!((config.peer_timeout, config.stall_warning), (minute, minute));
    assert_eq!((config.max_message_bytes, config.verbose), (64 << 30, 0));
    assert_eq!(config.reconnect_timeout, Some(Duration::from_secs(10)));
    assert_eq!((config.send_queue_bytes, config.unclaimed_bytes), (128 << 20, 128 << 20));
    assert!(config.warnings.is_empty());
}

#[test]
fn case_and_space_do_not_matter_and_empty_is_unset() {
    let changes = [
        ("DMLC_ROLE", " Server\r\n"),
        ("DMLC_INTERFACE", " enP1s0 "),
        ("PS_SHM_COPY", "RING"),
        ("PS_PEER_TIMEOUT", " \t"),
        ("PS_JOB_TOKEN", ""),
    ];
    let config = Config::from_pairs(WORKER.into_iter().chain(changes)).unwrap();
    assert_eq!((config.role, config.shm_copy), (Role::Server, ShmCopy::Ring));
    assert_eq!(config.interface.as_deref(), Some("enP1s0"));
    assert_eq!(config.peer_timeout, Some(Duration::from_secs(60)));
}

#[test]
fn roles_read_back_as_they_print() {
    for role in [Role::Server, Role::Worker, Role::Scheduler] {
        assert_eq!(good(&format!("DMLC_ROLE={role}")).role(), role);
    }
}

#[test]
fn all_problems_come_in_one_message() {
    let error = read("DMLC_ROLE= DMLC_NUM_WORKER=1000001 PS_TRANSPORT=ucx PS_DROP_MSG=\x07").unwrap_err();
    let expected = [
        "4 settings are bad or missing:",
        "  DMLC_ROLE (this node's role) is not set; allowed: worker, server or scheduler",
        r#"  DMLC_NUM_WORKER="1000001" is not valid; allowed: 1 to 1000000"#,
        r#"  PS_TRANSPORT="ucx" is not valid; allowed: auto, shm, rdma, tcp or zmq"#,
        r#"  PS_DROP_MSG="\u{7}" is not valid; allowed: 0 to 100"#,
    ];
    assert_eq!(error.to_string(), expected.join("\n"));
    assert_eq!(Config::from_lookup(|_| None).unwrap_err().problems.len(), WORKER.len());
}

#[test]
fn a_job_needs_a_worker_but_no_server() {
    assert_eq!(good("DMLC_NUM_SERVER=0").num_servers, 0);
    assert!(only_problem("DMLC_NUM_SERVER=0 DMLC_ROLE=server DMLC_RANK=0").contains("no place"));
    assert!(only_problem("DMLC_NUM_WORKER=0 DMLC_RANK=0").starts_with("DMLC_NUM_WORKER"));
}

#[test]
fn a_rank_is_below_the_count_of_its_role() {
    assert_eq!(good("DMLC_RANK=3").rank, Some(3));
    assert_eq!(good("DMLC_RANK=-1").rank, None);
    assert!(only_problem("DMLC_RANK=4").contains("the job has 4"));
    assert!(only_problem("DMLC_RANK=2 DMLC_ROLE=server").contains("the job has 2"));
    assert!(only_problem("DMLC_RANK=-2").contains("not valid"));
}

#[test]
fn a_role_ignores_the_settings_of_the_others() {
    let scheduler = good(
        "DMLC_ROLE=scheduler DMLC_NODE_HOST=? DMLC_INTERFACE=/ DMLC_PORT=? PORT=? \
         DMLC_RANK=9 DMLC_WORKER_ID=1",
    );
    assert_eq!((scheduler.node_host, scheduler.interface, scheduler.worker_id), (None, None, None));
    assert_eq!((scheduler.port, scheduler.rank, scheduler.warnings), (None, None, vec![]));

    let worker = good("BYTEPS_ORDERED_HOSTS=a,a BYTEPS_ENABLE_MIXED_MODE=1 DMLC_WORKER_ID=W\x1b1");
    assert!(worker.ordered_hosts.is_empty() && !worker.mixed_mode);
    assert_eq!(worker.worker_id.as_deref(), Some(r"W\u{1b}1"));
}

#[test]
fn the_node_host_wins_over_the_interface() {
    let config = good("DMLC_NODE_HOST=[::1] DMLC_INTERFACE=eth0");
    assert_eq!((config.node_host.as_deref(), config.interface), (Some("::1"), None));
}

#[test]
fn port_yields_to_dmlc_port_and_both_only_warn() {
    assert_eq!(good("PORT=81").port, Some(81));
    assert_eq!(good("DMLC_PORT=80 PORT=81").port, Some(80));
    assert_eq!(good("DMLC_PORT=0 PORT=81").port, None);
    assert!(good("DMLC_PORT=80 PORT=http").warnings.is_empty());
    assert!(only_warning("PORT=http").starts_with(r#"PORT="http" is not valid and is ignored"#));
    assert!(only_warning("DMLC_PORT=65536").starts_with("DMLC_PORT"));
    assert!(only_warning("DMLC_PORT=tcp://10.96.0.7:9091").contains("is ignored"));
    assert_eq!(good("DMLC_PORT=tcp://10.96.0.7:9091 PORT=81").port, Some(81));
}

#[test]
fn the_scheduler_takes_one_order_of_ranks() {
    assert_eq!(good("DMLC_ROLE=scheduler BYTEPS_ORDERED_HOSTS=b:1,a").ordered_hosts, ["b", "a"]);
    assert!(good("DMLC_ROLE=scheduler BYTEPS_ENABLE_MIXED_MODE=1").mixed_mode);
    let both = only_problem("DMLC_ROLE=scheduler BYTEPS_ORDERED_HOSTS=a BYTEPS_ENABLE_MIXED_MODE=1");
    assert!(both.contains("conflicts with BYTEPS_ORDERED_HOSTS"));
}

#[test]
fn switches_decide_the_transport() {
    for (changes, allowed, rdma_required_by) in [
        ("DMLC_PS_VAN_TYPE=p3 BYTEPS_ENABLE_IPC=1 DMLC_ENABLE_UCX=0", "shm rdma tcp", None),
        ("DMLC_ENABLE_RDMA=0", "shm tcp", None),
        ("DMLC_ENABLE_RDMA=zmq", "shm tcp", None),
        ("DMLC_ENABLE_RDMA=fabric DMLC_LOCAL=1", "shm rdma tcp", None),
        ("DMLC_ENABLE_RDMA=1 DMLC_LOCAL=1", "shm rdma tcp", Some("DMLC_ENABLE_RDMA=1")),
        ("DMLC_ENABLE_RDMA=IBverbs PS_TRANSPORT=auto", "shm rdma tcp", Some("DMLC_ENABLE_RDMA=ibverbs")),
        ("DMLC_ENABLE_RDMA=multivan", "shm rdma tcp", Some("DMLC_ENABLE_RDMA=multivan")),
        ("DMLC_ENABLE_RDMA=ucx BYTEPS_ENABLE_IPC=0", "rdma tcp", Some("DMLC_ENABLE_RDMA=ucx")),
        ("DMLC_ENABLE_RDMA=0 DMLC_ENABLE_UCX=1", "shm rdma tcp", Some("DMLC_ENABLE_UCX=1")),
        ("DMLC_PS_VAN_TYPE=ibverbs", "shm rdma tcp", Some("DMLC_PS_VAN_TYPE=ibverbs")),
        ("DMLC_LOCAL=1", "shm", None),
        ("DMLC_LOCAL=1 BYTEPS_ENABLE_IPC=0", "rdma tcp", None),
        ("PS_TRANSPORT=shm BYTEPS_ENABLE_IPC=0 DMLC_ENABLE_RDMA=1", "shm", None),
        ("PS_TRANSPORT=rdma DMLC_ENABLE_RDMA=0", "rdma", None),
        ("PS_TRANSPORT=TCP DMLC_LOCAL=1 DMLC_PS_VAN_TYPE=zmq", "tcp", None),
    ] {
        let config = good(changes);
        let allows_tcp = matches!(config.transport, TransportChoice::Auto | TransportChoice::Tcp);
        let ways = [("shm", config.allows_shm), ("rdma", config.allows_rdma), ("tcp", allows_tcp)];
        let ways: Vec<_> =
            ways.into_iter().filter_map(|(way, is_allowed)| is_allowed.then_some(way)).collect();
        assert_eq!(ways.join(" "), allowed, "{changes}");
        assert_eq!(config.rdma_required_by.as_deref(), rdma_required_by, "{changes}");
    }
    assert!(only_problem("PS_TRANSPORT=tcp DMLC_ENABLE_RDMA=ibverb").starts_with("DMLC_ENABLE_RDMA"));
    assert!(only_problem("PS_TRANSPORT=tpc DMLC_PS_VAN_TYPE=zmq").starts_with("PS_TRANSPORT"));
}

#[test]
fn three_settings_choose_zeromq() {
    for (changes, wire, warning) in [
        ("PS_TRANSPORT=zmq DMLC_PS_VAN_TYPE=zmq DMLC_ENABLE_RDMA=1", "dmlc", None),
        ("PS_ZMQ_WIRE=dmlc", "dmlc", None),
        ("PS_ZMQ_WIRE=BytePS PS_TRANSPORT=auto DMLC_LOCAL=1", "byteps", None),
        ("PS_ZMQ_WIRE=byteps_master DMLC_ENABLE_RDMA=1", "byteps-master", Some("cannot be mixed")),
        ("DMLC_PS_VAN_TYPE=zmq", "dmlc", Some("the native transports are faster")),
    ] {
        let config = good(changes);
        assert_eq!(
            (config.transport, config.zmq_wire.to_string()),
            (TransportChoice::Zmq, wire.into()),
            "{changes}"
        );
        assert!(!config.allows_shm && !config.allows_rdma && config.rdma_required_by.is_none(), "{changes}");
        assert_eq!(config.warnings.len(), usize::from(warning.is_some()), "{changes}");
        assert!(warning.is_none_or(|text| config.warnings[0].contains(text)), "{changes}");
    }
    assert_eq!(good("PS_ZMQ_WIRE=byteps PS_TRANSPORT=tcp").transport, TransportChoice::Tcp);
    assert_eq!(good("DMLC_PS_VAN_TYPE=zmq DMLC_ENABLE_RDMA=1").transport, TransportChoice::Auto);
    assert!(only_problem("PS_ZMQ_WIRE=mxnet").contains("allowed: dmlc, byteps or byteps-master"));
}

#[test]
fn missing_features_are_errors() {
    let problem = only_problem("PS_TRANSPORT=zmq PS_JOB_TOKEN=secret");
    assert!(problem.starts_with("PS_JOB_TOKEN is set") && !problem.contains("secret"), "{problem}");
    assert!(only_problem("PS_ZMQ_WIRE=byteps DMLC_GROUP_SIZE=2").contains("over ZeroMQ it must be 1"));
    assert!(only_problem("DMLC_ROLE=Joint").contains("start a worker and a server"));
}

#[test]
fn the_token_is_never_shown() {
    let config = good("PS_JOB_TOKEN=sesame");
    assert!(config.token.is_some() && format!("{config:?}").contains("token: Some((not shown))"));
    let error = read("PS_JOB_TOKEN=sesame DMLC_ROLE=").unwrap_err();
    assert!(!format!("{error} {error:?}").contains("sesame"));
}

#[test]
fn either_timeout_turns_recovery_on() {
    let seconds = |seconds| Some(Duration::from_secs(seconds));
    for (changes, recovers, limit, peer_timeout) in [
        ("PS_HEARTBEAT_TIMEOUT=0 PS_HEARTBEAT_INTERVAL=5", false, None, seconds(60)),
        ("PS_RECOVERY_TIMEOUT=5", true, seconds(5), seconds(60)),
        ("PS_RECOVERY_TIMEOUT=0", true, None, seconds(60)),
        ("PS_RECOVERY_TIMEOUT=off PS_HEARTBEAT_TIMEOUT=-1", false, None, seconds(60)),
        ("PS_HEARTBEAT_TIMEOUT=3", true, None, seconds(60)),
        ("PS_HEARTBEAT_TIMEOUT=300 PS_RECOVERY_TIMEOUT=5", true, seconds(5), seconds(300)),
        ("PS_HEARTBEAT_TIMEOUT=300 PS_PEER_TIMEOUT=60", true, None, seconds(60)),
    ] {
        let config = good(changes);
        assert_eq!((config.recovers, config.recovery_timeout), (recovers, limit), "{changes}");
        assert_eq!((config.peer_timeout, config.warnings), (peer_timeout, vec![]), "{changes}");
    }
}

#[test]
fn only_an_explicit_zero_turns_the_stall_rule_off() {
    assert!(good("PS_STALL_TIMEOUT=0").stall_rule_is_off);
    assert!(!good("").stall_rule_is_off && !good("PS_STALL_TIMEOUT=5").stall_rule_is_off);
}

#[test]
fn the_port_range_wins_over_the_port() {
    assert_eq!(good("PS_PORT_RANGE=80-82 PORT=81").port, Some(81));
    assert_eq!(good("PS_PORT_RANGE=80-82 PORT=83").port, None);
    assert!(only_warning("PS_PORT_RANGE=80-82 PORT=83").contains("excludes port 83"));
}

#[test]
fn what_may_surprise_is_a_warning() {
    assert!(only_warning("PS_DROP_MSG=10").contains("for good"));
    assert!(only_warning("DMLC_ENABLE_RDMA=fabric").contains("EFA"));
    let resending = good("PS_DROP_MSG=10 PS_RESEND=1 PS_RESEND_TIMEOUT=20");
    assert_eq!((resending.resend_after, resending.warnings), (Some(Duration::from_millis(20)), vec![]));
}

#[test]
fn rdma_ports_and_depths_are_read_as_people_write_them() {
    let rdma =
        good("PS_RDMA_DEVICE=mlx5_0,mlx5_1:2, BYTEPS_RDMA_RX_DEPTH=99999999999999999999 PS_RDMA_MTU=1024")
            .rdma;
    assert_eq!(rdma.ports, [("mlx5_0".into(), None), ("mlx5_1".into(), Some(2))]);
    assert_eq!((rdma.receive_depth, rdma.send_depth, rdma.mtu), (u32::MAX, 128, Some(1024)));
    for change in [
        "PS_RDMA_DEVICE=mlx5_0:0",
        "PS_RDMA_MTU=1500",
        "PS_RDMA_PKEY=0x8000",
        "BYTEPS_RDMA_START_DEPTH=0",
        "PS_RDMA_SERVICE_LEVEL=16",
    ] {
        assert!(only_problem(change).contains("is not valid"), "{change}");
    }
}

#[test]
fn a_partition_key_or_a_size_that_could_be_misread_is_refused() {
    for key in ["7fff", "ffff", "8001"] {
        assert!(only_problem(&format!("PS_RDMA_PKEY={key}")).contains("decimal or hexadecimal"), "{key}");
    }
    assert_eq!(good("PS_RDMA_PKEY=32771").rdma.partition, Some(3));
    for name in ["PS_RDMA_CACHE_BYTES", "PS_MAX_MESSAGE_BYTES"] {
        assert!(only_problem(&format!("{name}=50%")).contains("is a share"), "{name}");
    }
}
