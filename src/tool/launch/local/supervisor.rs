//! Starts the nodes, and sees to it that they and their descendants end. It waits for nothing but signals.

use std::collections::HashMap;
use std::os::unix::process::CommandExt;
use std::process::{ExitStatus, Stdio};
use std::time::{Duration, Instant};

use crate::{JobPhase, JobStatus, NodeId, Role};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use super::family::{KILL_INTERVAL, KILL_PATIENCE, descendants};
use super::output::Output;
use super::resilience::Resilience;
use super::signals::Signals;
use super::sys;
use super::verdict::{Failure, first_cause};
use crate::tool::environment;
use crate::tool::error::{Error, Result};
use crate::tool::launch::Arguments;
use crate::tool::launch::job::{Job, place_locally};

/// The time for a filter such as `tee` to finish after its node, and for the last output of an interrupted job.
const MOMENT: Duration = Duration::from_secs(1);
const OUTPUT_CHECK_INTERVAL: Duration = Duration::from_millis(5);

/// A job only moves down this list. Each time is the end of the phase.
#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Running,
    /// A node has failed or all have ended, and what is left may still end by itself.
    Waiting(Instant),
    /// The servers of tables have had SIGTERM. The job must not fail while they write their checkpoint, so the others wait.
    Saving(Instant),
    Terminating(Instant),
    Killing(Instant),
}

struct Running {
    node: NodeId,
    restarts: u32,
}

impl Running {
    fn is_restarted_scheduler(&self) -> bool {
        self.node == NodeId::SCHEDULER && self.restarts > 0
    }
}

pub struct Supervisor<'a> {
    job: &'a Job<'a>,
    arguments: &'a Arguments,
    resilience: Resilience,
    signals: &'a Signals,
    guard: Pid,
    output: Output,
    phase: Phase,
    /// The nodes that run. Each leads a process group.
    running: HashMap<Pid, Running>,
    failures: Vec<Failure>,
    /// Settled before the first signal goes out, since that causes failures and accusations of its own.
    error: Option<Error>,
    interruption: Option<Signal>,
}

impl<'a> Supervisor<'a> {
    pub fn new(job: &'a Job<'a>, arguments: &'a Arguments, signals: &'a Signals, guard: Pid) -> Result<Self> {
        Ok(Self {
            job,
            arguments,
            resilience: Resilience::from_env()?,
            signals,
            guard,
            output: Output::start().map_err(|cause| Error::system("relay the nodes' output", cause))?,
            phase: Phase::Running,
            running: HashMap::new(),
            failures: Vec::new(),
            error: None,
            interruption: None,
        })
    }

    /// Returns the exit status. The warning comes after the line that names the job.
    pub fn run(mut self, warning: Option<&String>) -> u8 {
        self.output.say(format_args!("starting {}", self.job));
        if let Some(warning) = warning {
            self.output.say(format_args!("warning: {warning}"));
        }
        for node in self.job.nodes() {
            if !self.has_signalled() {
                self.start(Running { node, restarts: 0 });
                self.await_signal(Some(Duration::ZERO));
            }
        }
        self.outlast_descendants();
        self.output.close();
        self.await_output(Output::has_settled);
        self.settle_error();
        self.output.report_losses();
        if let Some(error) = &self.error {
            self.output.say(error);
        }
        self.await_output(Output::are_sinks_settled);
        let by_signal = self.interruption.map(|signal| 128 + signal as u8);
        self.error.map(|error| error.status).or(by_signal).unwrap_or(0)
    }

    fn start(&mut self, running: Running) {
        match self.spawn(running.node) {
            Ok(pid) => drop(self.running.insert(pid, running)),
            Err(error) => {
                self.error = Some(error);
                self.terminate();
            }
        }
    }

    fn spawn(&mut self, node: NodeId) -> Result<Pid> {
        let mut command = self.job.command_of(node);
        place_locally(&mut command);
        command.process_group(0);
        if node != NodeId::new(Role::Worker, 0) {
            command.stdin(Stdio::null());
        }
        sys::tie_to_this_thread(&mut command);
        self.output
            .capture(node, &mut command)
            .map_err(|cause| Error::system(format!("start {node}"), cause))?;
        let child = command.spawn().map_err(|cause| self.job.cannot_start(node, cause))?;
        Ok(Pid::from_raw(child.id() as i32))
    }

    fn outlast_descendants(&mut self) {
        while self.reap_all() {
            let now = Instant::now();
            if self.is_abandoned() {
                self.kill();
            }
            match self.phase {
                Phase::Running if self.running.is_empty() => {
                    self.phase = Phase::Waiting(now + MOMENT.min(self.arguments.grace));
                }
                // It may have come too late for its job, and then waits for another.
                Phase::Running
                    if self.running.values().all(Running::is_restarted_scheduler)
                        && !matches!(self.job_phase(), Some(JobPhase::Running | JobPhase::Ending)) =>
                {
                    self.phase = Phase::Waiting(now + self.arguments.grace);
                }
                Phase::Running => self.await_signal(None),
                Phase::Saving(end) if now >= end || self.servers().next().is_none() => self.terminate_all(),
                Phase::Saving(end) => self.await_signal(Some(end - now)),
                Phase::Waiting(end) | Phase::Terminating(end) if now < end => {
                    self.await_signal(Some(end - now))
                }
                Phase::Waiting(_) => self.terminate(),
                Phase::Terminating(_) => self.kill(),
                Phase::Killing(end) if now < end => {
                    self.signal_all(&[Signal::SIGKILL]);
                    self.await_signal(Some(KILL_INTERVAL));
                }
                Phase::Killing(_) => {
                    let left: Vec<_> = descendants(&[]).iter().map(|process| process.pid.as_raw()).collect();
                    return self
                        .output
                        .say(format_args!("warning: SIGKILL has not ended the processes {left:?}"));
                }
            }
        }
    }

    /// `None` if no scheduler answers.
    fn job_phase(&self) -> Option<JobPhase> {
        let token = self.job.token.clone().or_else(|| environment::text("PS_JOB_TOKEN"));
        let status = JobStatus::query(
            &self.job.root_host,
            self.job.root_port,
            token.as_deref(),
            self.arguments.grace + 2 * MOMENT,
        );
        status.ok().map(|status| status.phase)
    }

    /// Whether the guard has been killed.
    fn is_abandoned(&self) -> bool {
        Pid::parent() != self.guard
    }

    fn await_signal(&mut self, limit: Option<Duration>) {
        match self.signals.next(limit) {
            // Of several children that have ended, the signal names the first, and `waitpid` the oldest.
            Some((Signal::SIGCHLD, child)) => {
                if let Ok(Some((pid, status))) = sys::reap(Some(child)) {
                    self.note_end(pid, status);
                }
            }
            Some((Signal::SIGTSTP, _)) => self.signal_all(&[Signal::SIGSTOP]),
            Some((Signal::SIGCONT, _)) => self.signal_all(&[Signal::SIGCONT]),
            Some((signal, _)) => self.interrupt(signal),
            None => {}
        }
    }

    /// Returns whether a descendant is left.
    fn reap_all(&mut self) -> bool {
        loop {
            match sys::reap(None) {
                Ok(Some((pid, status))) => self.note_end(pid, status),
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }

    fn note_end(&mut self, pid: Pid, status: ExitStatus) {
        let Some(Running { node, restarts }) = self.running.remove(&pid) else { return };
        if status.success() || self.has_signalled() {
            return;
        }
        let (failure, limit) = (Failure { node, pid, status, restarts }, self.arguments.restarts);
        let has_scheduler = || self.running.values().any(|running| running.node == NodeId::SCHEDULER);
        let can_return = match node.role() {
            Role::Scheduler => {
                self.resilience.awaits_scheduler && failure.was_stopped() && !self.running.is_empty()
            }
            _ => has_scheduler(),
        };
        if self.phase == Phase::Running && restarts < limit && can_return {
            // If the node was a wrapper, its child may still hold the rank.
            let _ = killpg(pid, Signal::SIGKILL);
            self.output.say(format_args!("warning: {failure}; restart {} of {limit}", restarts + 1));
            return self.start(Running { node, restarts: restarts + 1 });
        }
        if self.phase == Phase::Running
            && node.role() == Role::Worker
            && self.resilience.is_elastic
            && self.goes_on_without(&failure)
        {
            let _ = killpg(pid, Signal::SIGKILL);
            return self.output.say(format_args!("warning: {failure}; the job goes on without it"));
        }
        self.failures.push(failure);
        if self.phase == Phase::Running {
            self.phase = Phase::Waiting(Instant::now() + self.arguments.grace);
        }
    }

    /// The process of a worker that was written off may outlast the job, if that is quick to end in order.
    fn goes_on_without(&self, worker: &Failure) -> bool {
        match self.job_phase() {
            Some(JobPhase::Running) => true,
            Some(JobPhase::Starting | JobPhase::Failed) => false,
            _ => {
                self.output.write_offs(worker.node) > worker.restarts as usize
                    && self.output.accused().is_none()
            }
        }
    }

    fn interrupt(&mut self, signal: Signal) {
        if self.interruption.is_none() {
            self.interruption = Some(signal);
            self.output.say(format_args!("ending the job on {signal}"));
            self.terminate();
        } else if signal == Signal::SIGINT {
            // Not a second SIGTERM or SIGHUP: `timeout` and a closing terminal each send two.
            self.kill();
        }
    }

    fn has_signalled(&self) -> bool {
        matches!(self.phase, Phase::Saving(_) | Phase::Terminating(_) | Phase::Killing(_))
    }

    fn settle_error(&mut self) {
        if self.error.is_none() {
            self.error = first_cause(&self.failures, self.output.accused());
        }
    }

    fn servers(&self) -> impl Iterator<Item = Pid> {
        self.running.iter().filter(|(_, running)| running.node.role() == Role::Server).map(|(&pid, _)| pid)
    }

    fn terminate(&mut self) {
        if self.has_signalled() {
            return;
        }
        self.settle_error();
        if !self.arguments.serve {
            return self.terminate_all();
        }
        if self.interruption.is_some() {
            self.output.say("the servers end first, with a checkpoint, so the workers may report their loss");
        }
        self.phase = Phase::Saving(Instant::now() + self.arguments.grace);
        self.servers().for_each(|server| _ = kill(server, Signal::SIGTERM));
        self.signal_all(&[Signal::SIGCONT]);
    }

    fn terminate_all(&mut self) {
        self.phase = Phase::Terminating(Instant::now() + self.arguments.grace);
        // A stopped process acts on SIGTERM only once it runs.
        self.signal_all(&[Signal::SIGTERM, Signal::SIGCONT]);
    }

    fn kill(&mut self) {
        if !matches!(self.phase, Phase::Killing(_)) {
            self.settle_error();
            self.phase = Phase::Killing(Instant::now() + KILL_PATIENCE);
        }
    }

    /// Each process gets each signal once. A process that has just ended is no error.
    fn signal_all(&self, signals: &[Signal]) {
        let mut strays = descendants(&[]);
        strays.retain(|process| !self.running.contains_key(&process.group));
        for &signal in signals {
            for &group in self.running.keys() {
                let _ = killpg(group, signal);
            }
            for process in &strays {
                let _ = kill(process.pid, signal);
            }
        }
    }

    fn await_output(&mut self, is_done: fn(&Output) -> bool) {
        let start = Instant::now();
        while !is_done(&self.output) {
            if (self.interruption.is_some() || self.is_abandoned()) && start.elapsed() > MOMENT {
                return;
            }
            self.await_signal(Some(OUTPUT_CHECK_INTERVAL));
        }
    }
}
