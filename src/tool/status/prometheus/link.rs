//! The metrics of one end of a link.

use crate::LinkInfo;

use super::exposition::{Exposition, Labels};

pub fn describe(page: &mut Exposition, node: &Labels, link: &LinkInfo) {
    let labels = &node.with("peer_role", link.peer.role()).with("peer_rank", link.peer.rank());
    // A link can change its transport, which must not start its counters' series anew.
    let with_transport = labels.with("transport", link.route.transport());
    page.gauge(
        "pslite_link_up",
        "Whether the link has its connection.",
        &with_transport,
        u8::from(!link.is_broken),
    );
    page.gauge(
        "pslite_link_backlog_messages",
        "The messages that wait to be sent or fetched.",
        labels,
        link.backlog,
    );
    let mut counter = |name, help, value| page.counter(name, help, labels, value);
    counter("pslite_link_sent_bytes_total", "The keys, values, lengths and bodies sent.", link.bytes_sent);
    counter(
        "pslite_link_received_bytes_total",
        "The keys, values, lengths and bodies received.",
        link.bytes_received,
    );
    counter("pslite_link_sent_requests_total", "The requests and commands sent.", link.requests_sent);
    counter(
        "pslite_link_received_requests_total",
        "The requests and commands received.",
        link.requests_received,
    );
    counter(
        "pslite_link_reconnections_total",
        "How often the link has broken and been made again.",
        link.reconnections,
    );
}
