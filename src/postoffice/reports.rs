//! What a node says about itself: at its start, when it stalls, and when it is asked.

use std::time::{Duration, Instant};

use super::state::has_passed;
use super::{Office, State, Way};
use crate::base::sys::interfaces::faster_than;
use crate::customer::{JobView, Waits};
use crate::wire::status::{NodeReport, Route};

/// One piece of text, so that `grep` finds it in a program that has linked the library.
const LIBRARY: &str = concat!("pslite_rs ", env!("CARGO_PKG_VERSION"));
const REPORTED_LINKS: usize = 256;
const REPORTED_REQUESTS: usize = 8;
/// A handler that has run for less is not worth a mention.
const REPORTED_WAIT: Duration = Duration::from_secs(1);

impl<W: Way> Office<W> {
    pub(super) fn announce_start(&self, job_view: &JobView) {
        let (log, workers, servers) = (&self.router.log, self.config.num_workers, self.config.num_servers);
        let how = if job_view.is_recovery() { " as a replacement" } else { "" };
        let summary = Some(job_view.van.summary()).filter(|summary| !summary.is_empty());
        let summary = summary.as_deref().unwrap_or("links are made on demand");
        log.info(format_args!("started{how} (workers: {workers}, servers: {servers}); {summary}; {LIBRARY}"));

        let mut used: Vec<_> = job_view
            .links()
            .into_iter()
            .filter(|link| matches!(link.route, Route::Tcp { .. }))
            .filter_map(|link| link.interface)
            .collect();
        used.sort();
        used.dedup();
        if let Some((name, speed, ours)) = self.fixed_address.is_none().then(|| faster_than(&used)).flatten()
        {
            log.warn(format_args!(
                "data goes over {} at {ours} Mbit/s, and {name} is up and unused at {speed} Mbit/s. If the other nodes \
                 are on its network too, set DMLC_INTERFACE={name}",
                used.join(" and ")
            ));
        }
    }

    pub(super) fn report(&self) -> NodeReport {
        let (router, now) = (&self.router, Instant::now());
        let mut links = router.job_view().map(JobView::links).unwrap_or_default();
        let links_omitted = links.len().saturating_sub(REPORTED_LINKS) as u32;
        links.sort_by_key(|link| (!link.is_broken, link.backlog == 0));
        links.truncate(REPORTED_LINKS);
        links.sort_by_key(|link| link.peer);
        NodeReport {
            uptime_ms: self.now().as_millis() as u64,
            statistics: router.stalls().statistics(),
            links,
            links_omitted,
            oldest_requests: router.stalls().oldest_requests(REPORTED_REQUESTS, now),
            gpu_traffic: router.memory.gpu.tally.traffic(),
            program_waits: router.stalls().describe_program_stalls(now, REPORTED_WAIT),
        }
    }

    pub(super) fn report_stalls(&self, state: &mut State<W>, waits: Waits, instant: Instant) {
        let (router, first) = (&self.router, self.config.stall_warning);
        let waited = waits.request.unwrap_or_default();
        let fails = has_passed(self.config.stall_timeout, waited);
        if (state.request_reports.is_due(first, waited) || fails)
            && let Some((mut text, advice, key)) = router.stalls().describe_oldest_request(instant)
        {
            if fails {
                text = format!("PS_STALL_TIMEOUT has passed on {}: {text}", self.own_name());
            }
            state.member.report_request(text, advice, key, fails, self.now());
        }
        if state.program_reports.is_due(first, waits.program.unwrap_or_default()) {
            for text in router.stalls().describe_program_stalls(instant, first.unwrap_or_default()) {
                router.log.warn(text);
            }
        }
    }
}
