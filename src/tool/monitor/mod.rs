//! `pslite monitor`: serves a job's metrics over HTTP until it is told to end.

mod collector;
mod connections;
mod http;

use std::io::ErrorKind;
use std::net::TcpListener;
use std::thread;
use std::time::Duration;

use clap::Args;
use nix::sys::signal::{SigSet, Signal};

use self::collector::Collector;
use crate::tool::error::{Error, Result, say};
use crate::tool::status::{Address, Scheduler, prometheus};
use crate::tool::words::seconds_from;

#[derive(Args)]
#[command(
    after_help = "A job's secret is read from PS_JOB_TOKEN. Whoever reaches ADDRESS can read the metrics without it."
)]
pub struct Arguments {
    /// Where /metrics is served, such as 127.0.0.1:9464, or 0.0.0.0:9464 for other hosts too
    #[arg(long, value_name = "ADDRESS")]
    listen: String,

    #[command(flatten)]
    address: Address,

    /// How long the scheduler may take to answer. Keep it below the timeout of a scrape
    #[arg(long, value_name = "SECONDS", default_value = "5", value_parser = seconds_from(2.0))]
    timeout: Duration,

    #[command(flatten)]
    metrics: prometheus::Options,
}

/// Returns the exit status. Its threads end with the process.
pub fn run(Arguments { listen, address, timeout, metrics }: Arguments) -> Result<u8> {
    let collector = Collector::new(Scheduler::find(&address, timeout)?, metrics);
    // Waited for, since the kernel would not end the first process of a container for them. New threads inherit the mask.
    let endings = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT]);
    endings.thread_block().map_err(|cause| Error::system("block signals", cause))?;
    let refusal = |cause: std::io::Error| match cause.kind() {
        ErrorKind::InvalidInput => Error::usage(format_args!("--listen needs HOST:PORT, and not {listen:?}")),
        _ => Error::system(format_args!("listen on {listen:?}"), cause),
    };
    let listener = TcpListener::bind(&listen).map_err(refusal)?;
    say(format_args!("serving http://{}/metrics", listener.local_addr().map_err(refusal)?));
    let serve = move || connections::serve(&listener, |stream| http::answer(stream, || collector.metrics()));
    thread::Builder::new().spawn(serve).map_err(|cause| Error::system("start a thread", cause))?;
    endings.wait().map_err(|cause| Error::system("wait for a signal", cause))?;
    Ok(0)
}
