//! `pslite status`: asks a job's scheduler, once or until the job ends.

mod check;
mod json;
mod names;
pub mod prometheus;
mod sample;
mod scheduler;
mod stall;
mod text;
mod waits;

use std::io::IsTerminal;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::{ErrorKind, JobStatus};
use clap::Args;

use crate::tool::error::{Error, Result, say};
use crate::tool::output::{escaped, print};
use crate::tool::words::seconds_from;
use sample::Sample;
pub use scheduler::{Address, Scheduler};

/// The time between the two samples of the first report.
const FIRST_INTERVAL: Duration = Duration::from_millis(500);
const WATCH_INTERVAL: Duration = Duration::from_secs(2);
/// How long a watch bears with a scheduler that does not answer. By default its nodes give up then too.
const WATCH_PATIENCE: Duration = Duration::from_secs(60);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";

#[derive(Args)]
#[command(after_help = "A job's secret is read from PS_JOB_TOKEN.")]
#[command(mut_arg("max_links", |option| option.requires("prometheus")))]
pub struct Arguments {
    #[command(flatten)]
    address: Address,

    /// Report again and again, until the job ends
    #[arg(long)]
    watch: bool,

    /// Print each report as one line of JSON
    #[arg(long)]
    json: bool,

    /// Print the job's metrics in Prometheus's text format
    #[arg(long, conflicts_with_all = ["watch", "json", "interval"])]
    prometheus: bool,

    #[command(flatten)]
    metrics: prometheus::Options,

    /// Print one line, and exit with 3 if the job has failed and with 4 if it has stalled
    #[arg(long, conflicts_with_all = ["watch", "json", "interval", "prometheus"])]
    check: bool,

    /// How long a wait must last for --check to call it a stall
    #[arg(long, value_name = "SECONDS", default_value = "300", value_parser = seconds_from(1.0), requires = "check")]
    stall_after: Duration,

    /// The time between the samples that give a rate [default: 0.5, and 2 between the reports of --watch]
    #[arg(long, value_name = "SECONDS", value_parser = seconds_from(0.01))]
    interval: Option<Duration>,

    /// How long the scheduler may take to answer
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = seconds_from(2.0))]
    timeout: Duration,
}

/// The job's next status. `None` once the job has ended.
fn ask_again(scheduler: &Scheduler, job: u64, interval: Duration) -> Result<Option<JobStatus>> {
    let mut first_miss = None;
    loop {
        let error = match scheduler.ask() {
            Ok(status) => return Ok(Some(status).filter(|status| status.job == job)),
            Err(error) if error.kind() == ErrorKind::PeerLeft => return Ok(None),
            Err(error) => error,
        };
        match first_miss {
            // A scheduler that ends while it is asked hangs up, and the next try shows that.
            None => first_miss = Some(Instant::now()),
            Some(since) if error.kind() == ErrorKind::Config || since.elapsed() >= WATCH_PATIENCE => {
                return Err(unanswered(error));
            }
            Some(_) => say(format_args!("warning: {}", escaped(error))),
        }
        sleep(interval.max(FIRST_INTERVAL));
    }
}

fn unanswered(error: crate::Error) -> Error {
    Error { status: 1, message: escaped(error) }
}

/// Returns the exit status.
pub fn run(arguments: &Arguments) -> Result<u8> {
    let scheduler = Scheduler::find(&arguments.address, arguments.timeout)?;
    if arguments.check {
        let (status, line) = check::judge(&scheduler.ask().map_err(unanswered)?, arguments.stall_after);
        print(format_args!("{}\n", escaped(line))).map(|_| status)
    } else if arguments.prometheus {
        let status = scheduler.ask();
        print(prometheus::describe(status.as_ref().ok(), &arguments.metrics))?;
        status.map(|_| 0).map_err(unanswered)
    } else {
        print_reports(arguments, &scheduler)
    }
}

fn print_reports(arguments: &Arguments, scheduler: &Scheduler) -> Result<u8> {
    let mut sample = Sample::first(scheduler.ask().map_err(unanswered)?);
    if sample.reports().next().is_some() {
        sleep(arguments.interval.unwrap_or(FIRST_INTERVAL));
        // If the job has ended meanwhile, there is still one sample to show.
        if let Some(status) = scheduler.ask().ok().filter(|status| status.job == sample.status.job) {
            sample = sample.followed_by(status);
        }
    }
    let interval = arguments.interval.unwrap_or(WATCH_INTERVAL);
    while print(report(arguments, &sample))? && arguments.watch {
        sleep(interval);
        let Some(status) = ask_again(scheduler, sample.status.job, interval)? else {
            say("the job's scheduler has ended");
            break;
        };
        sample = sample.followed_by(status);
    }
    Ok(0)
}

fn report(arguments: &Arguments, sample: &Sample) -> String {
    match (arguments.json, arguments.watch) {
        (true, _) => format!("{}\n", json::describe(sample)),
        (false, true) if std::io::stdout().is_terminal() => {
            format!("{CLEAR_SCREEN}{}", text::describe(sample))
        }
        (false, true) => format!("{}\n", text::describe(sample)),
        (false, false) => text::describe(sample),
    }
}
