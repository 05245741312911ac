//! Links as reports and logs show them.

use std::collections::HashMap;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::link::Link;
use crate::backend::LinkStatus;
use crate::base::sys::interfaces::{self, Interface};
use crate::base::text::list;
use crate::transport::{Description, Transport};
use crate::wire::control::Roster;
use crate::wire::status::LinkInfo;

fn own_interfaces() -> Vec<Interface> {
    interfaces::usable().unwrap_or_default()
}

pub(super) fn status(link: &Link) -> LinkStatus {
    let Link { state, sender, .. } = link;
    let has_ended = state.has_ended.load(SeqCst);
    // A broken link counts, since a goodbye could not be sent on it.
    let has_backlog = !has_ended
        && (sender.with_outbox(|outbox| outbox.backlog() > 0) == Some(true)
            || sender.has_output()
            || sender.with_unacknowledged(|buffer| buffer.awaits_acknowledgement()) == Some(true)
            || state.is_broken.load(SeqCst)
            || link.transport().is_some_and(Transport::is_flushing));
    let owes_fence = sender.with_outbox(|_| state.fences.load(SeqCst) > 0);
    LinkStatus {
        peer: state.peer.id,
        is_settled: has_ended || state.is_open.load(SeqCst),
        is_connected: !has_ended && link.transport().is_some(),
        has_backlog,
        may_be_sending: has_backlog,
        // A link that has ended with requests unanswered counts too, since its peer may yet be replaced.
        owes_fence: owes_fence.unwrap_or_else(|| state.unanswered() > 0),
        dropped_requests: sender.dropped_requests(),
        is_in_use: link.is_in_use(),
    }
}

/// The links that are connected, by peer.
pub(super) fn describe<'a>(links: impl Iterator<Item = &'a Link>, roster: &Roster) -> Vec<LinkInfo> {
    let (own, mut speeds) = (own_interfaces(), HashMap::new());
    let described = links.filter_map(|link| {
        let Description { route, flows, devices, interface, .. } = link.transport()?.describe(&own);
        let (state, (peer_host, peer_pid)) = (&link.state, roster.host_and_pid(link.state.peer.id));
        let speed_of =
            |name: String| *speeds.entry(name).or_insert_with_key(|name| interfaces::rated_mbps(name));
        Some(LinkInfo {
            peer: state.peer.id,
            peer_host,
            peer_pid,
            route,
            flows,
            devices,
            rated_mbps: interface.clone().and_then(speed_of),
            interface,
            bytes_sent: state.counts.sent.bytes(),
            bytes_received: state.counts.received.bytes(),
            requests_sent: state.counts.sent.requests(),
            requests_received: state.counts.received.requests(),
            backlog: link.sender.with_outbox(|outbox| outbox.backlog() as u64).unwrap_or(0),
            reconnections: state.counts.reconnections.load(Relaxed),
            is_broken: state.is_broken.load(Relaxed) && !state.has_ended.load(Relaxed),
        })
    });
    let mut described: Vec<_> = described.collect();
    described.sort_by_key(|link| link.peer);
    described
}

pub(super) fn summarize<'a>(links: impl Iterator<Item = &'a Link>) -> String {
    let own = own_interfaces();
    let mut routes: Vec<_> =
        links.filter_map(|link| Some((link.transport()?.describe(&own).name, link.state.peer.id))).collect();
    routes.sort();
    let groups = routes.chunk_by(|one, other| one.0 == other.0);
    let texts = groups.map(|group| format!("{} to {}", group[0].0, list(group.iter().map(|(_, peer)| peer))));
    texts.collect::<Vec<_>>().join("; ")
}

pub(super) fn whereabouts(link: Option<&Link>) -> String {
    let (Some(link), Some(transport)) = (link, link.and_then(Link::transport)) else {
        return "The link to it is still being set up".into();
    };
    let route = transport.describe(&own_interfaces()).name;
    if link.state.is_broken.load(Relaxed) {
        return format!("The link to it ({route}) has broken, and is being made again");
    }
    match link.sender.with_outbox(|outbox| (outbox.backlog(), outbox.lacks_credit())) {
        Some((backlog, true)) => {
            format!("{backlog} messages wait here ({route}) for its handler to get through earlier ones")
        }
        Some((backlog, _)) if backlog > 0 || link.sender.has_output() => {
            format!("It has not yet taken all that was sent ({route}), so check the link and whether it runs")
        }
        _ => format!("Everything has been sent ({route})"),
    }
}
