//! A job's status as metrics. `docs/monitoring.md` promises their names.

mod exposition;
mod job;
mod link;
mod node;

use crate::JobStatus;
use clap::Args;

use self::exposition::{Exposition, Labels};

#[derive(Args)]
pub struct Options {
    /// Leave out the metrics of single links if the job has more than so many, each counted at both ends
    #[arg(long, value_name = "N", default_value = "1024")]
    max_links: u64,
}

/// `status` is `None` if the scheduler has not answered.
pub fn describe(status: Option<&JobStatus>, options: &Options) -> String {
    let (mut page, none) = (Exposition::default(), Labels::default());
    page.gauge("pslite_up", "Whether the scheduler has answered.", &none, u8::from(status.is_some()));
    let Some(status) = status else { return page.to_string() };
    job::describe(&mut page, status);

    let reports = status.nodes.iter().filter_map(|node| node.report.as_ref());
    let all_links: u64 =
        reports.map(|report| report.links.len() as u64 + u64::from(report.links_omitted)).sum();
    let mut shown_links = 0;
    for (id, node) in status.nodes.iter().filter_map(|node| Some((node.id?, node))) {
        let labels = none.with("role", id.role()).with("rank", id.rank());
        node::describe(&mut page, &labels, node);
        // All or none: a choice that changed between scrapes would leave ever more series in Prometheus.
        for link in node.report.iter().filter(|_| all_links <= options.max_links).flat_map(|its| &its.links) {
            link::describe(&mut page, &labels, link);
            shown_links += 1;
        }
    }
    let help = "The ends of links that have no metrics of their own, since the job is large.";
    page.gauge("pslite_links_omitted", help, &none, all_links - shown_links);
    page.to_string()
}
