//! Asks the job for each scrape, one question at a time.

use std::sync::Arc;
use std::time::Instant;

use crate::base::sync::Mutex;
use crate::tool::error::say;
use crate::tool::output::escaped;
use crate::tool::status::{Scheduler, prometheus};

struct Answer {
    came: Instant,
    is_up: bool,
    metrics: Arc<str>,
}

pub struct Collector {
    scheduler: Scheduler,
    options: prometheus::Options,
    latest: Mutex<Option<Answer>>,
}

impl Collector {
    pub fn new(scheduler: Scheduler, options: prometheus::Options) -> Self {
        Self { scheduler, options, latest: Mutex::default() }
    }

    /// Scrapes that come during a question share its answer, so none waits behind a row of timeouts.
    pub fn metrics(&self) -> Arc<str> {
        let asked = Instant::now();
        let mut latest = self.latest.lock();
        if let Some(answer) = latest.as_ref().filter(|answer| answer.came > asked) {
            return answer.metrics.clone();
        }
        let status = self.scheduler.ask();
        match (&status, latest.as_ref().is_none_or(|answer| answer.is_up)) {
            (Err(error), true) => say(format_args!("warning: {}", escaped(error))),
            (Ok(_), false) => say("the scheduler answers"),
            _ => {}
        }
        let metrics = prometheus::describe(status.as_ref().ok(), &self.options).into();
        latest.insert(Answer { came: Instant::now(), is_up: status.is_ok(), metrics }).metrics.clone()
    }
}
