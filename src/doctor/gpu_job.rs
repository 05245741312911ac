//! A whole job in one process, which sends values in GPU memory to itself over RDMA.
//!
//! The server uses its memory in place and the worker goes through device buffers, so a push and a pull take all four ways.

use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;
use std::thread;

use super::gpu_pattern::{self, BYTES};
use crate::api::{GpuArray, GpuBatch, Node, Server, Worker};
use crate::base::config::{Config, Role};
use crate::base::error::{Error, Result};
use crate::customer::{Operation, Options, Pairs};
use crate::gpu::Path;
use crate::gpu::probe::Allocation;
use crate::wire::status::{GpuPath, GpuTraffic};

/// Several, since transfers take turns among the rails, and since only a later one can show stale bytes.
const ROUNDS: u8 = 4;
const KEY: u64 = 0;

/// This process's settings for adapters and GPUs, in a job of three nodes on loopback.
fn config_of(role: Role, port: u16) -> Result<Config> {
    let lookup = |name: &str| match name {
        "DMLC_ROLE" => Some(role.to_string()),
        "DMLC_NUM_WORKER" | "DMLC_NUM_SERVER" => Some("1".into()),
        "DMLC_PS_ROOT_URI" | "DMLC_NODE_HOST" => Some(Ipv4Addr::LOCALHOST.to_string()),
        "DMLC_PS_ROOT_PORT" => Some(port.to_string()),
        "PS_TRANSPORT" => Some("rdma".into()),
        "PS_START_TIMEOUT" | "PS_STALL_TIMEOUT" => Some("60".into()),
        _ if name.starts_with("PS_RDMA_") || name.starts_with("PS_GPU_") => std::env::var(name).ok(),
        _ => None,
    };
    Config::from_lookup(lookup).map_err(Error::misuse)
}

/// Makes a call on each node at once, since each waits for the others.
fn on_all(nodes: &[(Role, Node)], call: impl Fn(Role, &Node) -> Result<()> + Sync) -> Result<()> {
    thread::scope(|scope| {
        let calls: Vec<_> = nodes.iter().map(|(role, node)| scope.spawn(|| call(*role, node))).collect();
        calls.into_iter().try_for_each(|call| call.join().expect("a node's call does not panic"))
    })
}

fn batch_of(allocation: &Arc<Allocation>) -> Result<GpuBatch<u8>> {
    // SAFETY: the array keeps the allocation, which nothing else uses during a request.
    let vals = unsafe {
        GpuArray::new(allocation.0.gpu as i32, allocation.0.start as u64, BYTES, allocation.clone())
    }?;
    Ok(GpuBatch { keys: vec![KEY], vals, lens: Vec::new() })
}

fn exchange(gpu: u32, server_node: &Node, worker_node: &Node) -> Result<()> {
    let (served, own) = (Arc::new(Allocation::new(gpu, BYTES)?), Arc::new(Allocation::new(gpu, BYTES)?));
    let (server, worker) = (Server::<u8>::new(server_node, 0)?, Worker::<u8>::new(worker_node, 0, 0)?);
    let reply = Arc::new(batch_of(&served)?);
    server.receive_into_gpu(worker_node.identity()?.id, KEY, reply.vals.clone())?;
    server.set_handler(move |request, responder| {
        let origin = request.origin();
        let answered = match origin.operation() {
            Operation::Push => responder.respond(&origin, Pairs::new(&[], &[])),
            _ => responder.respond_gpu(&origin, reply.clone()),
        };
        // If even this fails, the request ends at the limit for stalls.
        let _ = answered.or_else(|error| responder.reject(&origin, error.message()));
    });
    let ask = |operation| {
        worker.wait(worker.submit_gpu(operation, batch_of(&own)?, Options::default(), |_, _| ())?)
    };
    for round in 0..ROUNDS {
        gpu_pattern::fill(worker_node.memory(), &own, round)?;
        ask(Operation::Push)?;
        // The pull must bring the bytes back, and not find them there.
        gpu_pattern::fill(worker_node.memory(), &own, round + ROUNDS)?;
        ask(Operation::Pull)?;
        [&served, &own].into_iter().try_for_each(|allocation| gpu_pattern::check(allocation, round))?;
    }
    // Filling the worker's memory counts as staging, as does a push that finds the server's buffer still in use.
    let is_setback =
        |traffic: &GpuTraffic| traffic.path == GpuPath::Staged && traffic.reason != Path::NoPlace.reason();
    let staged = [worker_node, server_node].into_iter().flat_map(Node::gpu_traffic).find(is_setback);
    match staged {
        Some(traffic) => Err(Error::misuse(format_args!("values were staged, since {}", traffic.reason))),
        None => Ok(()),
    }
}

/// Pushes values from this GPU and pulls them back, and compares every byte.
pub(super) fn run(gpu: u32) -> Result<()> {
    let free_port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|listener| listener.local_addr());
    let port = free_port.map_err(|cause| Error::system("find a free port", cause))?.port();
    let nodes = [Role::Scheduler, Role::Server, Role::Worker].map(|role| (role, Node::new()));
    on_all(&nodes, |role, node| node.start(&config_of(role, port)?).map(drop))?;
    let exchanged = exchange(gpu, &nodes[1].1, &nodes[2].1);
    exchanged.and(on_all(&nodes, |_, node| node.finalize()))
}
