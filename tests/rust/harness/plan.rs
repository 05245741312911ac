//! Which nodes a job has, what each one runs, and with which settings.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::fs::{self, File, Permissions};
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use nix::sys::resource::{Resource, setrlimit};
use tempfile::TempDir;

use super::cuda;
use super::job::Job;
use super::port::ReservedPort;
use super::process::Process;
use super::programs::built;
use super::transport::Transport;

const FIRST_USER: u32 = 61_000;
const ORDINARY_LOCKED_BYTES: u64 = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Node {
    Scheduler,
    Server(u32),
    Worker(u32),
}

impl Node {
    /// The same in a job of any size, so a worker that moves to another job shares no server's user there.
    fn own_user(self) -> u32 {
        FIRST_USER
            + match self {
                Self::Scheduler => 0,
                Self::Server(rank) => 1 + 2 * rank,
                Self::Worker(rank) => 2 + 2 * rank,
            }
    }

    /// The nodes of a job: the scheduler, the servers, then the workers.
    pub fn all(workers: u32, servers: u32) -> impl Iterator<Item = Self> {
        [Self::Scheduler]
            .into_iter()
            .chain((0..servers).map(Self::Server))
            .chain((0..workers).map(Self::Worker))
    }
}

/// Names a node as the library's messages do.
impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Scheduler => f.write_str("scheduler"),
            Self::Server(rank) => write!(f, "server {rank}"),
            Self::Worker(rank) => write!(f, "worker {rank}"),
        }
    }
}

type Settings = BTreeMap<&'static str, String>;

/// What is particular to one node.
struct Part {
    /// The program's arguments, separated by spaces. For a conformance case, its name and its variant.
    arguments: String,
    /// What it runs in place of the plan's program.
    program: Option<PathBuf>,
    /// These win over the settings that all nodes share.
    settings: Settings,
    /// The command line that runs the program, if another does.
    wrapper: Vec<OsString>,
    is_late: bool,
    /// Who runs it, with how many bytes of locked memory, if that is not the test's own user.
    user: Option<(u32, u64)>,
}

/// A job that has not started. Its nodes inherit no variables.
pub struct Plan {
    /// The kind of links that the job must turn out to have.
    pub transport: Transport,
    pub has_gpu_values: bool,
    /// Where the scheduler listens.
    pub root: ReservedPort,
    /// Every node's working, home and temporary folder.
    pub folder: TempDir,
    /// What the nodes run, if not the conformance cases.
    program: Option<PathBuf>,
    settings: Settings,
    parts: BTreeMap<Node, Part>,
}

impl Plan {
    /// A job on loopback, in which every node runs the conformance case `case` and asks for the rank in its name.
    pub fn new(transport: Transport, workers: u32, servers: u32, case: &str) -> Self {
        let parts = Node::all(workers, servers).map(|node| {
            let mut part = Part {
                arguments: case.into(),
                program: None,
                settings: Settings::new(),
                wrapper: Vec::new(),
                is_late: false,
                user: None,
            };
            let name = node.to_string();
            let (role, rank) = name.split_once(' ').unwrap_or((&name, ""));
            part.settings.extend([("DMLC_ROLE", role.into()), ("DMLC_RANK", rank.into())]);
            if transport == Transport::RdmaEnabled {
                part.user = Some((node.own_user(), ORDINARY_LOCKED_BYTES));
            }
            (node, part)
        });
        let root = ReservedPort::on_loopback();
        let port = root.port();
        let plan = Self {
            transport,
            has_gpu_values: false,
            root,
            folder: TempDir::new().unwrap(),
            program: None,
            settings: Settings::new(),
            parts: parts.collect(),
        }
        .over(transport)
        .set("DMLC_NUM_WORKER", workers)
        .set("DMLC_NUM_SERVER", servers)
        .set("DMLC_PS_ROOT_URI", Ipv4Addr::LOCALHOST)
        .set("DMLC_PS_ROOT_PORT", port);
        let plan = if transport == Transport::GpuDirectRdma { plan.with_gpu_verbs() } else { plan };
        if transport.has_gpu_values() { plan.with_gpu_values() } else { plan }
    }

    /// Has the nodes run another program. What would name a case is then that program's arguments.
    pub fn program(self, program: impl Into<PathBuf>) -> Self {
        Self { program: Some(program.into()), ..self }
    }

    /// Gives every node the settings that choose a transport, and expects links of that kind.
    pub fn over(self, transport: Transport) -> Self {
        Self { transport: transport.links(), ..self }.set_all(transport.settings().iter().copied())
    }

    /// Lets every node find CUDA's driver.
    pub fn with_cuda(self) -> Self {
        self.set_all(cuda::driver())
    }

    /// Has the cases keep their values in GPU memory. Some must then be seen to move.
    pub fn with_gpu_values(self) -> Self {
        Self { has_gpu_values: true, ..self }.with_cuda().set("CONFORMANCE_GPU", 1)
    }

    /// Lets the RDMA adapter register the memory of CUDA's double.
    pub fn with_gpu_verbs(self) -> Self {
        self.set("LD_PRELOAD", built("build/tests/gpu_verbs.so").display())
    }

    pub fn root_at(self, host: IpAddr) -> Self {
        let root = ReservedPort::on(host);
        let port = root.port();
        Self { root, ..self }.set("DMLC_PS_ROOT_URI", host).set("DMLC_PS_ROOT_PORT", port)
    }

    /// Changes a setting of every node. The library takes an empty value for none.
    pub fn set(mut self, name: &'static str, value: impl ToString) -> Self {
        for part in self.parts.values_mut() {
            part.settings.remove(name);
        }
        self.settings.insert(name, value.to_string());
        self
    }

    pub fn set_all(self, settings: impl IntoIterator<Item = (&'static str, impl ToString)>) -> Self {
        settings.into_iter().fold(self, |plan, (name, value)| plan.set(name, value))
    }

    pub fn set_on(mut self, node: Node, name: &'static str, value: impl ToString) -> Self {
        self.part(node).settings.insert(name, value.to_string());
        self
    }

    /// Gives one node a case of its own.
    pub fn cast(mut self, node: Node, case: &str) -> Self {
        self.part(node).arguments = case.into();
        self
    }

    /// Gives one node a program of its own.
    pub fn program_of(mut self, node: Node, program: impl Into<PathBuf>, arguments: &str) -> Self {
        self.part(node).program = Some(program.into());
        self.cast(node, arguments)
    }

    /// Has `wrapper` run one node's program, which becomes its last argument. Of its environment, `PATH` is kept.
    pub fn through(mut self, node: Node, wrapper: &Command) -> Self {
        self.set_wrapper(node, wrapper);
        self
    }

    /// [`through`](Self::through) for the later processes of a job that has started.
    pub fn set_wrapper(&mut self, node: Node, wrapper: &Command) {
        let words = [wrapper.get_program()].into_iter().chain(wrapper.get_args());
        self.part(node).wrapper = words.map(Into::into).collect();
        let path = wrapper.get_envs().find_map(|(name, value)| value.filter(|_| name == "PATH"));
        self.part(node).settings.insert("PATH", path.unwrap_or_default().display().to_string());
    }

    /// Has one node run under the limit that these options of `ulimit` set.
    pub fn under_ulimit(self, node: Node, options: &str) -> Self {
        self.through(
            node,
            Command::new("/bin/sh").args(["-c", &format!("ulimit {options} && exec \"$0\" \"$@\"")]),
        )
    }

    /// Has one node run as this one of the users that no host has, with so much locked memory.
    pub fn run_by(mut self, node: Node, user: u32, locked_bytes: u64) -> Self {
        self.part(node).user = Some((FIRST_USER + user, locked_bytes));
        self
    }

    /// Leaves a node out at the start. `Job::add` can start it later.
    pub fn without(mut self, node: Node) -> Self {
        self.part(node).is_late = true;
        self
    }

    fn part(&mut self, node: Node) -> &mut Part {
        self.parts.get_mut(&node).unwrap()
    }

    /// The settings that all nodes share.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn settings_of(&self, node: Node) -> Settings {
        let mut settings = self.settings.clone();
        settings.extend(self.parts[&node].settings.clone());
        settings
    }

    /// Starts one node alone.
    pub fn spawn(&self, node: Node) -> Process {
        let (part, folder) = (&self.parts[&node], self.folder.path());
        let program =
            part.program.clone().or(self.program.clone()).unwrap_or_else(|| built("build/tests/conformance"));
        let mut command = Command::new(&program);
        if let Some((user, locked_bytes)) = part.user {
            fs::set_permissions(folder, Permissions::from_mode(0o777)).unwrap();
            command = as_user(File::open(&program).unwrap(), user, locked_bytes);
        }
        if let [wrapper, arguments @ ..] = &part.wrapper[..] {
            command = Command::new(wrapper);
            command.args(arguments).arg(program);
        }
        command.args(part.arguments.split_whitespace()).current_dir(folder);
        command.env_clear().env("HOME", folder).env("TMPDIR", folder).envs(self.settings_of(node));
        Process::start(&mut command).named(format!("{node}, running {}", part.arguments))
    }

    /// Starts every node that has not been left out.
    pub fn start(self) -> Job {
        let nodes = self.parts.iter().filter(|(_, part)| !part.is_late).map(|(&node, _)| node).collect();
        Job::start(self, nodes)
    }
}

/// Runs an open program as another user, who need not be able to reach its folder.
fn as_user(program: File, user: u32, locked_bytes: u64) -> Command {
    let mut command = Command::new(format!("/proc/self/fd/{}", program.as_raw_fd()));
    command.uid(user).gid(user);
    let limit = move || {
        let _kept_open = &program;
        Ok(setrlimit(Resource::RLIMIT_MEMLOCK, locked_bytes, locked_bytes)?)
    };
    // SAFETY: `limit` makes only a system call.
    unsafe { command.pre_exec(limit) };
    command
}
