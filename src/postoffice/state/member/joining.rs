//! A member's wait for the job to start.

use std::time::Duration;

use crate::base::config::Config;
use crate::base::pacing::{Pacing, has_passed};
use crate::base::text::seconds;

const STOCK_RDMA: &str =
    ". Stock ps-lite nodes that use RDMA or UCX cannot be mixed with these, and never show here";
const FIRST_REPORT: Duration = Duration::from_secs(10);

/// The scheduler's address, as messages name it.
pub(super) fn root_of(config: &Config) -> String {
    format!("DMLC_PS_ROOT_URI={} DMLC_PS_ROOT_PORT={}", config.root_host, config.root_port)
}

pub(super) struct Joining {
    /// What messages call this node, which has no rank yet.
    pub own_name: String,
    /// How far the start has come.
    pub status: String,
    since: Duration,
    reports: Pacing,
}

impl Joining {
    pub fn new(config: &Config, now: Duration) -> Self {
        let own_name = format!("a {}", config.role);
        Self { own_name, status: String::new(), since: now, reports: Pacing::default() }
    }

    pub fn cannot_connect(&mut self, config: &Config, why: &str) {
        self.cannot_join(&format!(
            "no scheduler answers at {}: {why}. Check that the scheduler runs, and can be reached",
            root_of(config)
        ));
    }

    pub fn cannot_use_path(&mut self, config: &Config, fault: &str) {
        self.cannot_join(&format!("its way to the scheduler at {} is faulty: {fault}", root_of(config)));
    }

    fn cannot_join(&mut self, why: &str) {
        self.status = format!("{} has not joined, since {why}", self.own_name);
    }

    /// Returns a warning if one is due, or why the start is given up.
    pub fn watch(&mut self, config: &Config, now: Duration) -> Result<Option<String>, String> {
        let (status, waited) = (&self.status, now - self.since);
        let aside = if config.may_meet_stock_rdma() { STOCK_RDMA } else { "" };
        if has_passed(config.start_timeout, waited) {
            Err(format!(
                "the job did not start within {} (PS_START_TIMEOUT): {status}{aside}",
                seconds(waited)
            ))
        } else if self.reports.is_due(Some(FIRST_REPORT), waited) {
            Ok(Some(format!("waiting to start for {}: {status}{aside}", seconds(waited))))
        } else {
            Ok(None)
        }
    }
}
