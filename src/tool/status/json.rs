//! A report for programs. `docs/tool.md` promises its names.

use crate::{BarrierStatus, GpuTraffic, LinkInfo, NodeId, NodeReport, NodeStatus, PendingRequest, Role};
use serde_json::{Value, json};

use super::names;
use super::sample::Sample;
use super::waits::{self, Holdup, Wait};

pub fn describe(sample: &Sample) -> Value {
    let status = &sample.status;
    let waits = waits::waits(status);
    json!({
        // A string, as is a key: many readers keep only 53 bits of a number.
        "job": format!("{:016x}", status.job),
        "phase": names::phase(status.phase),
        "workers": status.workers,
        "servers": status.servers,
        "group_size": status.group_size,
        "notes": status.notes,
        "vacancies": status.vacancies,
        "skew": status.skew().map(|skew| json!({"server": skew.server.to_string(), "keys": skew.keys, "all_keys": skew.all_keys})),
        "nodes": status.nodes.iter().map(|each| node(sample, each)).collect::<Value>(),
        "barriers": status.barriers.iter().map(barrier).collect::<Value>(),
        "waits": waits.iter().map(wait).collect::<Value>(),
        "holdups": waits::holdups(status, &waits).iter().map(holdup).collect::<Value>(),
    })
}

fn list(ids: &[NodeId]) -> Value {
    ids.iter().map(NodeId::to_string).collect()
}

fn node(sample: &Sample, node: &NodeStatus) -> Value {
    json!({
        "name": node.id.map(|id| id.to_string()),
        "role": node.role.to_string(),
        "rank": node.id.map(NodeId::rank),
        "host": node.host,
        "pid": node.pid,
        "worker_id": node.worker_id,
        "incarnation": node.incarnation,
        "state": names::state(node.state),
        "silence_ms": node.silence_ms,
        "report": node.report.as_ref().map(|its| report(sample, node, its)),
    })
}

fn report(sample: &Sample, node: &NodeStatus, report: &NodeReport) -> Value {
    let rates = sample.rates(node);
    let mut fields = json!({
        "uptime_ms": report.uptime_ms,
        "bytes_sent_per_second": rates.map(|rates| rates.sent),
        "bytes_received_per_second": rates.map(|rates| rates.received),
        "keys_received": report.keys_received,
        "resident_bytes": report.resident_bytes,
        "gpu_paths": report.gpu_traffic.iter().map(gpu_path).collect::<Value>(),
        "oldest_requests": report.oldest_requests.iter().map(request).collect::<Value>(),
        "program_waits": report.program_waits,
        "links": report.links.iter().map(|each| link(sample, node, each)).collect::<Value>(),
        "links_omitted": report.links_omitted,
    });
    // The counters stand among the other fields, under their names in `Statistics`.
    if let Value::Object(counters) = json!(report.statistics) {
        for (name, count) in counters {
            fields[name] = count;
        }
    }
    fields
}

fn gpu_path(GpuTraffic { path, reason, bytes, .. }: &GpuTraffic) -> Value {
    json!({"path": path.to_string(), "reason": reason, "bytes": bytes})
}

fn link(sample: &Sample, node: &NodeStatus, link: &LinkInfo) -> Value {
    let rates = sample.link_rates(node, link);
    let (local_address, peer_address) = link.route.addresses().unzip();
    json!({
        "peer": link.peer.to_string(),
        "transport": link.route.transport(),
        "path": link.route.path(),
        "flows": link.flows,
        "local_address": local_address,
        "peer_address": peer_address,
        "interface": link.interface,
        "devices": link.devices,
        "rated_mbps": link.rated_mbps,
        "bytes_sent": link.bytes_sent,
        "bytes_received": link.bytes_received,
        "bytes_sent_per_second": rates.map(|rates| rates.sent),
        "bytes_received_per_second": rates.map(|rates| rates.received),
        "requests_sent": link.requests_sent,
        "requests_received": link.requests_received,
        "backlog": link.backlog,
        "reconnections": link.reconnections,
        "broken": link.is_broken,
    })
}

fn request(request: &PendingRequest) -> Value {
    json!({
        "app": request.app,
        "customer": request.customer,
        "timestamp": request.timestamp,
        "what": request.description,
        "key": request.key.map(|key| key.to_string()),
        "waited_ms": request.waited_ms,
        "awaited": list(&request.awaited),
    })
}

fn barrier(barrier: &BarrierStatus) -> Value {
    let roles = [Role::Scheduler, Role::Server, Role::Worker]
        .into_iter()
        .filter(|&role| barrier.group.contains(role));
    json!({
        "roles": roles.map(|role| role.to_string()).collect::<Value>(),
        "finalize": barrier.is_final,
        "waited_ms": barrier.waited_ms,
        "arrived": list(&barrier.arrived),
        "missing": list(&barrier.missing),
    })
}

fn wait(wait: &Wait) -> Value {
    json!({
        "kind": if wait.is_barrier { "barrier" } else { "request" },
        "what": wait.what,
        "waiting": list(&wait.waiting),
        "awaited": list(&wait.awaited),
        "waited_ms": wait.waited_ms,
    })
}

fn holdup(holdup: &Holdup) -> Value {
    json!({"nodes": list(&holdup.nodes), "reason": holdup.reason})
}
