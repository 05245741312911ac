//! Every setting gives the same configuration however it is written.

use super::{WORKER, good, only_problem, only_warning};
use crate::base::config::table::ALL;
use crate::base::config::{Config, Prover, Token};

/// A value that is not the default, and other spellings of it, for each setting but the token.
const SPELLINGS: &[(&str, &[&str])] = &[
    ("DMLC_ROLE", &["server", "Server"]),
    ("DMLC_NUM_WORKER", &["1000", "1e3", "1000.0", "+1000", "1000 trainers"]),
    ("DMLC_NUM_SERVER", &["0", "0.0"]),
    ("DMLC_PS_ROOT_URI", &["head", "HEAD", "tcp://head", "head:9000"]),
    ("DMLC_PS_ROOT_PORT", &["9091", "9091.0", "9091/tcp", "tcp://10.96.0.7:9091"]),
    ("DMLC_USE_KUBERNETES", &["1", "true"]),
    ("DMLC_NODE_HOST", &["::1", "[::1]"]),
    ("DMLC_INTERFACE", &["eth0:1"]),
    ("DMLC_PORT", &["80", "80.0"]),
    ("PORT", &["80", "080"]),
    ("PS_PORT_RANGE", &["80-82", "80 : 82"]),
    ("DMLC_RANK", &["3", "3.0"]),
    ("DMLC_WORKER_ID", &["3"]),
    ("BYTEPS_ORDERED_HOSTS", &["a,b", "a b"]),
    ("BYTEPS_ENABLE_MIXED_MODE", &["1", "True", "2"]),
    ("PS_TRANSPORT", &["tcp", "TCP"]),
    ("PS_ZMQ_WIRE", &["byteps-master", "BYTEPS_MASTER"]),
    ("PS_SHM_COPY", &["ring"]),
    ("PS_MAX_MESSAGE_BYTES", &["1073741824", "1G", "1 GB", "1024Mi"]),
    ("PS_SHM_POOL_BYTES", &["0", "0G"]),
    ("PS_SEND_QUEUE_BYTES", &["64 MiB", "64M"]),
    ("PS_UNCLAIMED_BYTES", &["512 MiB", "0.5g"]),
    ("PS_TCP_FLOWS", &["4", "4.0"]),
    ("PS_IO_THREADS", &["4", "4 threads"]),
    ("PS_HUGE_PAGES", &["0", "off"]),
    ("PS_RDMA_DEVICE", &["mlx5_0,mlx5_1:1", "mlx5_0 mlx5_1 : 1"]),
    ("PS_RDMA_GID_INDEX", &["3", "3.0"]),
    ("PS_RDMA_PKEY", &["0x8003", "3", "0X0003"]),
    ("PS_RDMA_MTU", &["4096", "4k"]),
    ("PS_RDMA_TRAFFIC_CLASS", &["106", "0x6a"]),
    ("PS_RDMA_SERVICE_LEVEL", &["3", "+3"]),
    ("PS_RDMA_POOL_BYTES", &["2 GiB", "2g"]),
    ("PS_RDMA_CACHE_BYTES", &["0", "0 GiB"]),
    ("PS_RDMA_ON_DEMAND", &["0", "no"]),
    ("PS_STABLE_BUFFERS", &["1", "y"]),
    ("BYTEPS_RDMA_RX_DEPTH", &["1000", "1e3"]),
    ("BYTEPS_RDMA_START_DEPTH", &["16", "16.0"]),
    ("PS_GPU_IPC", &["0", "False"]),
    ("PS_GPU_RDMA", &["0", "0.0"]),
    ("PS_GPU_POOL_BYTES", &["1 MiB", "1024K"]),
    ("PS_GPU_BUFFER_BYTES", &["1 MiB", "1024K"]),
    ("DMLC_ENABLE_RDMA", &["0", "0.0", "false"]),
    ("DMLC_ENABLE_UCX", &["1"]),
    ("DMLC_PS_VAN_TYPE", &["ibverbs"]),
    ("BYTEPS_ENABLE_IPC", &["0", "off"]),
    ("DMLC_LOCAL", &["1", "1.0", "true"]),
    ("PS_START_TIMEOUT", &["3600", "1h", "60 min", "01:00:00"]),
    ("PS_PEER_TIMEOUT", &["300", "5m", "300s"]),
    ("PS_RECONNECT_TIMEOUT", &["0.5", "500ms"]),
    ("PS_STALL_WARNING", &["0", "never"]),
    ("PS_STALL_TIMEOUT", &["0", "0s", "off"]),
    ("PS_VERBOSE", &["1", "true", "1.0"]),
    ("PS_LOG_FORMAT", &["json", "JSON"]),
    ("PS_TRACE", &["a b.json"]),
    ("DMLC_GROUP_SIZE", &["2", "2.0"]),
    ("PS_RECOVERY_TIMEOUT", &["0", "forever"]),
    ("PS_MAX_WORKERS", &["1000", "1e3", "1000 workers"]),
    ("PS_MIN_WORKERS", &["1", "1.0"]),
    ("PS_HEARTBEAT_TIMEOUT", &["60", "60s", "1m"]),
    ("PS_DROP_MSG", &["10", "10%"]),
    ("PS_RESEND", &["0", "no"]),
    ("PS_RESEND_TIMEOUT", &["2000", "2s", "2000ms"]),
];

/// The configuration as a worker and as the scheduler have it, for comparing.
fn effect_of(name: &str, value: &str) -> [String; 2] {
    ["worker", "scheduler"].map(|role| {
        // `PS_MIN_WORKERS` needs a maximum, which ZeroMQ refuses.
        let most = if name == "PS_MIN_WORKERS" { "2000" } else { "" };
        let changes = [("DMLC_ROLE", role), ("PS_RESEND", "1"), ("PS_MAX_WORKERS", most), (name, value)];
        let config = Config::from_pairs(WORKER.into_iter().chain(changes));
        format!("{:?}", config.unwrap_or_else(|error| panic!("{name}={value}: {error}")))
    })
}

#[test]
fn each_setting_means_the_same_in_every_spelling_and_wrapping() {
    for name in ALL.iter().map(|setting| setting.name).filter(|&name| name != "PS_JOB_TOKEN") {
        let (_, spellings) = SPELLINGS.iter().find(|(known, _)| *known == name).expect(name);
        let plain = effect_of(name, spellings[0]);
        let unset = if name == "PS_MIN_WORKERS" { name } else { "PS_TRACE" };
        assert_ne!(plain, effect_of(unset, ""), "{name} has had no effect");
        for spelling in *spellings {
            for wrapping in ["{}", "\"{}\"", "'{}'", "{}\r", "{} # 2 of them", " \"{}\"  # it's so\r\n"] {
                let value = wrapping.replace("{}", spelling);
                assert_eq!(effect_of(name, &value), plain, "{name}={value:?}");
            }
        }
    }
}

#[test]
fn empty_quotes_are_unset() {
    assert_eq!(good("DMLC_INTERFACE=\"\" DMLC_RANK=''").interface, None);
    assert!(only_problem("DMLC_ROLE=''").contains("is not set"));
}

#[test]
fn an_ambiguous_value_is_named_with_its_fault() {
    for (change, problem) in [
        ("DMLC_NUM_WORKER=1.5", r#"DMLC_NUM_WORKER="1.5" is not a whole number"#),
        ("DMLC_NUM_WORKER=1,000", r#"DMLC_NUM_WORKER="1,000" can be read as more than one number"#),
        ("DMLC_PS_ROOT_URI=a:80", "names port 80, and DMLC_PS_ROOT_PORT names 9000"),
        ("PS_RECOVERY_TIMEOUT=never", "could mean no recovery (off) or no limit (0)"),
        ("DMLC_NUM_WORKER=4 PS_MAX_WORKERS=3", "is below DMLC_NUM_WORKER=4"),
        ("DMLC_NUM_WORKER=4 PS_MAX_WORKERS=8 PS_MIN_WORKERS=5", "is above DMLC_NUM_WORKER=4"),
        ("PS_MIN_WORKERS=1", "needs PS_MAX_WORKERS"),
        ("PS_MAX_WORKERS=100 PS_TRANSPORT=zmq", "over ZeroMQ no worker can join a running job"),
    ] {
        assert!(only_problem(change).contains(problem), "{}", only_problem(change));
    }
}

#[test]
fn no_setting_of_the_log_stops_a_job() {
    assert_eq!([good("PS_VERBOSE=-1").verbose, good("PS_VERBOSE=1000").verbose], [0, 255]);
    assert!(only_warning("PS_VERBOSE=debug").contains("is ignored"));
    assert!(only_warning("PS_LOG_FORMAT=xml").contains("is ignored; allowed: text or json"));
}

#[test]
fn the_token_keeps_its_quotes_and_hashes() {
    let proof = |token: Option<Token>| token.unwrap().prove(Prover::Dialler, &[[0; 16]; 2]);
    for secret in ["\"a\"", "a # b", "#a", "a;", "''"] {
        let config = Config::from_pairs(WORKER.into_iter().chain([("PS_JOB_TOKEN", secret)])).unwrap();
        assert_eq!(proof(config.token), proof(Token::new(secret)), "{secret}");
    }
}
