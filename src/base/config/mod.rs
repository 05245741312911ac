//! A node's settings, read once per start. `docs/settings.md` describes them.

mod address;
mod canonical;
mod choices;
mod error;
mod gpu;
mod number;
mod parse;
mod rdma;
mod reader;
mod rules;
mod switches;
pub(crate) mod table;
#[cfg(test)]
mod tests;
pub(crate) mod tidy;
mod token;

use std::collections::HashMap;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::time::Duration;

use self::error::printable;
use self::reader::Reader;
use self::rules::{Placement, RankOrder};
use self::table::MAX_NODES;

pub use choices::Role;
pub(crate) use choices::{LogFormat, ShmCopy, TransportChoice, ZmqWire};
pub use error::ConfigError;
pub(crate) use gpu::GpuSettings;
#[cfg(feature = "tool")]
pub(crate) use parse::size_from;
pub(crate) use rdma::Rdma;
pub(crate) use token::{Nonce, Proof, Prover, Token};

/// The checked settings of one node.
#[derive(Clone, Debug)]
pub struct Config {
    pub(crate) role: Role,
    /// At least 1.
    pub(crate) num_workers: u32,
    /// May be 0, except on a server.
    pub(crate) num_servers: u32,
    /// At least 1.
    pub(crate) group_size: u8,
    /// A lower-case name, or an address in canonical form without brackets; so are the other hosts.
    pub(crate) root_host: String,
    pub(crate) root_port: u16,
    /// `DMLC_USE_KUBERNETES`: the scheduler listens on every address, whatever `root_host` is.
    pub(crate) root_is_public: bool,
    /// `None` on the scheduler, as are `interface`, `port`, `port_range` and `rank`.
    pub(crate) node_host: Option<String>,
    /// `None` when `node_host` is set.
    pub(crate) interface: Option<String>,
    /// Within `port_range`.
    pub(crate) port: Option<u16>,
    pub(crate) port_range: Option<RangeInclusive<u16>>,
    pub(crate) token: Option<Token>,
    /// Below the number of nodes of this role.
    pub(crate) rank: Option<u32>,
    /// The launcher's name for a worker, short and safe to print.
    pub(crate) worker_id: Option<String>,
    /// Read on the scheduler only, as is `mixed_mode`. The two exclude each other.
    pub(crate) ordered_hosts: Vec<String>,
    pub(crate) mixed_mode: bool,
    pub(crate) transport: TransportChoice,
    /// Whether the transport, and the switches, let it be tried.
    pub(crate) allows_shm: bool,
    pub(crate) allows_rdma: bool,
    pub(crate) rdma: Rdma,
    /// The setting, as `NAME=value`, that makes RDMA obligatory between hosts.
    pub(crate) rdma_required_by: Option<String>,
    pub(crate) shm_copy: ShmCopy,
    pub(crate) shm_pool_bytes: u64,
    /// `None` leaves it to the size of the host.
    pub(crate) tcp_flows: Option<u8>,
    /// `None` leaves it to the size of the host.
    pub(crate) io_threads: Option<u8>,
    pub(crate) huge_pages: bool,
    #[cfg_attr(not(feature = "zmq"), allow(dead_code))]
    pub(crate) zmq_wire: ZmqWire,
    /// `DMLC_LOCAL`, which over ZeroMQ means Unix sockets.
    #[cfg_attr(not(feature = "zmq"), allow(dead_code))]
    pub(crate) zmq_is_local: bool,
    pub(crate) gpu: GpuSettings,
    /// `None` is never, for each of these times. None of them is under a millisecond.
    pub(crate) start_timeout: Option<Duration>,
    pub(crate) peer_timeout: Option<Duration>,
    pub(crate) stall_warning: Option<Duration>,
    pub(crate) stall_timeout: Option<Duration>,
    pub(crate) heartbeat_timeout: Option<Duration>,
    pub(crate) recovery_timeout: Option<Duration>,
    /// How long a lost connection to the scheduler is tried again. `None` is no limit.
    pub(crate) reconnect_timeout: Option<Duration>,
    /// Whether `PS_STALL_TIMEOUT` is set to 0, which turns off the rule of ten times `peer_timeout`.
    pub(crate) stall_rule_is_off: bool,
    /// Whether the program is in C++, and so decides for itself whether its start has a barrier.
    pub(crate) is_cxx: bool,
    /// Whether dead nodes are replaced. Only the scheduler's counts.
    pub(crate) recovers: bool,
    /// Whether `PS_RECOVERY_TIMEOUT` is on, with or without a limit.
    pub(crate) has_recovery_timeout: bool,
    /// Set if workers come and go. Only the scheduler's counts, as does `min_workers`.
    pub(crate) max_workers: Option<u32>,
    pub(crate) min_workers: Option<u32>,
    pub(crate) drop_percent: u8,
    /// `None` without `PS_RESEND`.
    pub(crate) resend_after: Option<Duration>,
    pub(crate) max_message_bytes: u64,
    /// The memory that unsent messages may keep alive before their senders are slowed. 0 is no bound.
    pub(crate) send_queue_bytes: u64,
    /// The requests that are kept for apps that do not exist or have no handler. 0 is no limit.
    pub(crate) unclaimed_bytes: u64,
    pub(crate) verbose: u8,
    pub(crate) log_format: LogFormat,
    pub(crate) trace: Option<String>,
    /// To be logged once, at start.
    pub(crate) warnings: Vec<String>,
}

impl Config {
    /// Reads the process's environment.
    ///
    /// # Errors
    ///
    /// Lists every setting that is bad or missing.
    pub fn from_env() -> Result<Config, ConfigError> {
        // Lossy, so that a value that is not UTF-8 is reported instead of taken for unset.
        Config::from_lookup(|name| std::env::var_os(name).map(|value| value.to_string_lossy().into_owned()))
    }

    /// Asks `lookup` for each variable by name. `None` and an empty value both mean unset.
    ///
    /// # Errors
    ///
    /// Lists every setting that is bad or missing.
    pub fn from_lookup(lookup: impl Fn(&str) -> Option<String>) -> Result<Config, ConfigError> {
        let mut reader = Reader::new(&lookup);
        let role = reader.get(table::DMLC_ROLE, rules::role);
        let num_workers = reader.get(table::DMLC_NUM_WORKER, |text| parse::integer(text, 1..=MAX_NODES));
        let num_servers = reader.get(table::DMLC_NUM_SERVER, |text| rules::num_servers(text, role));
        let (root_host, root_port) = (rules::root_host(&mut reader), rules::root_port(&mut reader));

        let (max_workers, min_workers) = rules::worker_bounds(&mut reader, num_workers);

        // Launchers export one environment to every role, so another role's settings must not stop this one.
        let (placement, rank_order) = match role {
            Some(Role::Worker) => {
                (rules::placement(&mut reader, max_workers.or(num_workers)), RankOrder::default())
            }
            Some(Role::Server) => (rules::placement(&mut reader, num_servers), RankOrder::default()),
            Some(Role::Scheduler) => (Placement::default(), rules::rank_order(&mut reader)),
            None => (rules::placement(&mut reader, None), rules::rank_order(&mut reader)),
        };
        let worker_id = reader.text(table::DMLC_WORKER_ID).filter(|_| role == Some(Role::Worker));
        let choice = switches::choose(&mut reader);
        // Quotes and a `#` may be part of a secret.
        let token = reader.verbatim(table::PS_JOB_TOKEN).as_deref().and_then(Token::new);
        if choice.transport == TransportChoice::Zmq && token.is_some() {
            let complaint = "PS_JOB_TOKEN is set, and over ZeroMQ no node can prove it. Unset it, pass --no-token to `pslite launch`, or choose another transport";
            reader.object(complaint);
        }
        if choice.transport == TransportChoice::Zmq && max_workers.is_some() {
            let complaint = "PS_MAX_WORKERS is set, and over ZeroMQ no worker can join a running job. Unset it, or choose another transport";
            reader.object(complaint);
        }
        let rdma = rdma::read(&mut reader);
        let gpu = gpu::read(&mut reader, rdma.has_stable_buffers);
        let heartbeat_timeout = rules::heartbeat_timeout(&mut reader);
        let recovery_timeout = rules::recovery_timeout(&mut reader);
        let stall_timeout = reader.get(table::PS_STALL_TIMEOUT, parse::seconds);
        let resend_after = rules::resend_after(&mut reader);
        let drop_percent = reader.get(table::PS_DROP_MSG, rules::drop_percent).unwrap_or(0);
        if drop_percent > 0 && resend_after.is_none() {
            reader.warn(
                table::PS_DROP_MSG,
                "loses messages for good, so requests will stall; PS_RESEND=1 brings them again",
            );
        }

        // The stand-ins for bad values never get out: `finish` fails if there was one.
        Ok(Config {
            role: role.unwrap_or(Role::Worker),
            num_workers: num_workers.unwrap_or_default(),
            num_servers: num_servers.unwrap_or_default(),
            group_size: reader
                .get(table::DMLC_GROUP_SIZE, |text| rules::group_size(text, choice.transport))
                .unwrap_or(1),
            root_host: root_host.unwrap_or_default(),
            root_port: root_port.unwrap_or_default(),
            root_is_public: reader.get_or_ignore(table::DMLC_USE_KUBERNETES, parse::boolean).unwrap_or(false),
            node_host: placement.host,
            interface: placement.interface,
            port: placement.port,
            port_range: placement.port_range,
            token,
            rank: placement.rank,
            worker_id: worker_id.as_deref().map(printable),
            ordered_hosts: rank_order.hosts,
            mixed_mode: rank_order.mixed_mode,
            transport: choice.transport,
            allows_shm: choice.allows_shm,
            allows_rdma: choice.allows_rdma,
            rdma,
            rdma_required_by: choice.rdma_required_by,
            zmq_wire: choice.zmq_wire,
            zmq_is_local: choice.is_local,
            shm_copy: reader.get(table::PS_SHM_COPY, rules::shm_copy).unwrap_or(ShmCopy::Auto),
            shm_pool_bytes: reader.get(table::PS_SHM_POOL_BYTES, parse::bytes_or_none).unwrap_or_default(),
            tcp_flows: reader.get(table::PS_TCP_FLOWS, |text| parse::count_or_auto(text, 16)).flatten(),
            io_threads: reader.get(table::PS_IO_THREADS, |text| parse::count_or_auto(text, 64)).flatten(),
            huge_pages: reader.get(table::PS_HUGE_PAGES, parse::boolean).unwrap_or(false),
            gpu,
            start_timeout: reader.get(table::PS_START_TIMEOUT, parse::seconds).flatten(),
            peer_timeout: rules::peer_timeout(&mut reader, heartbeat_timeout),
            stall_warning: reader.get(table::PS_STALL_WARNING, parse::seconds).flatten(),
            stall_timeout: stall_timeout.flatten(),
            heartbeat_timeout,
            recovery_timeout: recovery_timeout.flatten(),
            reconnect_timeout: reader.get(table::PS_RECONNECT_TIMEOUT, parse::seconds).flatten(),
            stall_rule_is_off: stall_timeout == Some(None),
            is_cxx: false,
            recovers: recovery_timeout.is_some() || heartbeat_timeout.is_some(),
            has_recovery_timeout: recovery_timeout.is_some(),
            max_workers,
            min_workers,
            drop_percent,
            resend_after,
            max_message_bytes: reader.get(table::PS_MAX_MESSAGE_BYTES, parse::bytes).unwrap_or_default(),
            send_queue_bytes: reader
                .get(table::PS_SEND_QUEUE_BYTES, parse::bytes_or_none)
                .unwrap_or_default(),
            unclaimed_bytes: reader.get(table::PS_UNCLAIMED_BYTES, parse::bytes_or_none).unwrap_or_default(),
            verbose: rules::verbosity(&mut reader),
            log_format: rules::log_format(&mut reader),
            trace: reader.path(table::PS_TRACE),
            warnings: reader.finish()?,
        })
    }

    /// Reads names and values from `pairs`, and nothing from the environment. A later pair wins.
    ///
    /// # Errors
    ///
    /// Lists every setting that is bad or missing.
    pub fn from_pairs<K: AsRef<str>, V: AsRef<str>>(
        pairs: impl IntoIterator<Item = (K, V)>,
    ) -> Result<Config, ConfigError> {
        let values: HashMap<String, String> = pairs
            .into_iter()
            .map(|(name, value)| (name.as_ref().to_owned(), value.as_ref().to_owned()))
            .collect();
        Config::from_lookup(|name| values.get(name).cloned())
    }

    /// One setting in its plain spelling, such as `2` for `"2.0"`. `None` if it counts as unset. Not for the token.
    #[doc(hidden)]
    pub fn canonical(
        name: &str,
        lookup: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<String>, ConfigError> {
        canonical::setting(name, &lookup)
    }

    /// The format that the environment asks for, for a line that belongs to no node.
    pub(crate) fn log_format_from_env() -> LogFormat {
        rules::log_format(&mut Reader::new(&|name| std::env::var(name).ok()))
    }

    /// The only address at which a scheduler with these settings listens, if it does not listen on all.
    pub(crate) fn loopback_root(&self) -> Option<IpAddr> {
        self.root_host.parse().ok().filter(|root: &IpAddr| root.is_loopback() && !self.root_is_public)
    }

    /// Whether the settings suggest stock nodes, which may be ones that never dial a TCP port.
    pub(crate) fn may_meet_stock_rdma(&self) -> bool {
        self.transport == TransportChoice::Zmq || self.rdma_required_by.is_some()
    }

    /// The larger of the numbers of workers and servers.
    pub(crate) fn most_ranks(&self) -> u32 {
        self.num_workers.max(self.num_servers)
    }

    /// The part that this node plays in the job.
    pub fn role(&self) -> Role {
        self.role
    }
}
