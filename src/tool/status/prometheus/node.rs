//! The metrics of one node.

use crate::{NodeReport, NodeStatus, Role};

use super::exposition::{Exposition, Labels};

pub fn describe(page: &mut Exposition, labels: &Labels, node: &NodeStatus) {
    let process = labels.with("host", &node.host).with("pid", node.pid);
    page.gauge("pslite_node_info", "The process that has this rank, in labels.", &process, 1);
    page.gauge("pslite_node_incarnation", "How many processes have had this rank.", labels, node.incarnation);
    page.gauge(
        "pslite_node_up",
        "Whether the node runs and has reported.",
        labels,
        u8::from(node.report.is_some()),
    );
    let Some(report) = &node.report else { return };
    let uptime = report.uptime_ms as f64 / 1e3;
    page.gauge("pslite_node_uptime_seconds", "The time since the node began its start.", labels, uptime);
    traffic(page, labels, report);
    backlog(page, labels, report);
    memory(page, labels, report);

    // A role's usual histogram is there while it is empty, so that a rate includes the first events.
    let metrics = &report.metrics;
    if node.role == Role::Worker || metrics.request_time.count() > 0 {
        let help = "The time from the call of a request or command until it has finished. Frequent ones are sampled.";
        page.histogram("pslite_request_duration_seconds", help, labels, &metrics.request_time);
    }
    if node.role == Role::Server || metrics.handler_time.count() > 0 {
        let help = "The time of a handler's call, whose sum is the busy time. Frequent calls are sampled.";
        page.histogram("pslite_handler_duration_seconds", help, labels, &metrics.handler_time);
    }
    if node.role == Role::Server {
        let help = "The keys of the requests that workers have sent to this server.";
        page.counter("pslite_node_received_keys_total", help, labels, report.keys_received);
    }
    for gauge in &metrics.gauges {
        let labels =
            gauge.labels.iter().fold(labels.clone(), |labels, (name, value)| labels.with(name, value));
        page.gauge(&gauge.name, &gauge.help, &labels, gauge.value);
    }
}

fn traffic(page: &mut Exposition, labels: &Labels, NodeReport { statistics, .. }: &NodeReport) {
    let mut counter = |name, help, value| page.counter(name, help, labels, value);
    counter(
        "pslite_node_sent_bytes_total",
        "The keys, values, lengths and bodies sent.",
        statistics.bytes_sent,
    );
    counter(
        "pslite_node_received_bytes_total",
        "The keys, values, lengths and bodies received.",
        statistics.bytes_received,
    );
    counter("pslite_node_sent_messages_total", "The requests and replies sent.", statistics.messages_sent);
    counter(
        "pslite_node_received_messages_total",
        "The requests and replies received.",
        statistics.messages_received,
    );
    counter(
        "pslite_node_reconnections_total",
        "How often a link has broken and been made again.",
        statistics.reconnections,
    );
}

fn backlog(page: &mut Exposition, labels: &Labels, report: &NodeReport) {
    let oldest = report.oldest_requests.first().map_or(0.0, |request| request.waited_ms as f64 / 1e3);
    page.gauge(
        "pslite_node_oldest_request_seconds",
        "How long the oldest unanswered request has waited.",
        labels,
        oldest,
    );
    let (statistics, mut gauge) =
        (&report.statistics, |name, help, value| page.gauge(name, help, labels, value));
    gauge(
        "pslite_node_pending_requests",
        "The node's own requests that have not finished.",
        statistics.requests_pending,
    );
    gauge("pslite_node_queued_requests", "The requests that wait for a handler.", statistics.requests_queued);
    gauge("pslite_node_backlog_messages", "The messages that wait to be sent or fetched.", report.backlog);
    let broken = report.links.iter().filter(|link| link.is_broken).count() as u64;
    gauge("pslite_node_broken_links", "The links that are being made again, up to 256.", broken);
}

fn memory(page: &mut Exposition, labels: &Labels, report: &NodeReport) {
    let (statistics, mut gauge) =
        (&report.statistics, |name, help, value| page.gauge(name, help, labels, value));
    if let Some(bytes) = report.resident_bytes {
        gauge("pslite_node_resident_memory_bytes", "The resident memory of the node's whole process.", bytes);
    }
    gauge("pslite_node_pool_bytes", "The memory that the node's pool holds.", statistics.pool_bytes);
    gauge("pslite_node_pool_used_bytes", "The part of the pool that is in use.", statistics.pool_used_bytes);
    gauge(
        "pslite_node_rdma_registered_bytes",
        "The memory registered with RDMA devices.",
        statistics.registered_bytes,
    );
    gauge(
        "pslite_node_gpu_pinned_bytes",
        "The host memory pinned for staging GPU values.",
        statistics.gpu_pinned_bytes,
    );
    gauge(
        "pslite_node_tensor_shared_bytes",
        "The memory of tensors that peers can map.",
        statistics.tensor_shared_bytes,
    );
}
