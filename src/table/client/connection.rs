//! What a worker's tables share: the ways to the servers, and the memory of requests.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use serde::de::DeserializeOwned;

use super::outbox::{Outbox, Outgoing};
use super::pending::{Pending, Scratch};
use crate::table::grouping::MOST_KEYS;
use crate::table::keys::{Partition, key_of};
use crate::table::layout::Layout;
use crate::table::protocol::{Action, CALLS_APP, Call, Opened};
use crate::table::recycler::{Recycled, Recycler};
use crate::table::rpc::RpcClient;
use crate::table::spec::Spec;
use crate::table::support::{lock, misuse};
use crate::{Identity, Node, NodeId, Result, Role};

pub(super) struct Connection {
    outbox: Arc<Outbox>,
    coordinator: RpcClient,
    partition: Partition,
    scratch: Arc<Recycler<Scratch>>,
    /// Whether this worker has pulled or written any rows.
    pub has_used_rows: AtomicBool,
    /// Whether the servers' tables count this worker. Those that the job has started with need not ask.
    is_admitted: Mutex<bool>,
    has_copies: AtomicBool,
}

impl Connection {
    pub fn new(node: &Node) -> Result<Self> {
        let Identity { id, servers, is_recovery, .. } = node.identity()?;
        if id.role() != Role::Worker {
            return Err(misuse(format_args!("only a worker can use tables, and this node is {id}")));
        }
        if servers == 0 {
            return Err(misuse("the job has no server to keep tables"));
        }
        Ok(Self {
            outbox: Outbox::new(node, Partition::new(servers))?,
            coordinator: RpcClient::new(node, CALLS_APP)?,
            partition: Partition::new(servers),
            scratch: Recycler::new(),
            has_used_rows: false.into(),
            is_admitted: Mutex::new(!is_recovery),
            has_copies: false.into(),
        })
    }

    pub fn call<T: DeserializeOwned>(&self, call: &Call) -> Result<T> {
        Ok(self.coordinator.call(NodeId::new(Role::Server, 0), call)?.remove(0))
    }

    pub fn open(&self, name: &str, spec: &Spec) -> Result<Opened> {
        let mut is_admitted = lock(&self.is_admitted);
        if !*is_admitted {
            self.call::<()>(&Call::Admit)?;
            *is_admitted = true;
        }
        drop(is_admitted);
        let (opened, layout, clock): (Opened, Layout, u64) =
            self.call(&Call::Open { name: name.into(), spec: spec.clone() })?;
        self.outbox.open(opened.table, &layout, clock);
        self.has_copies.store(layout.has_copies(), Relaxed);
        Ok(opened)
    }

    /// Keeps the copies of rows from expiring while those are pulled.
    pub fn touch(&self, table: Opened, ids: &[i64]) -> Result<()> {
        if !self.has_copies.load(Relaxed) {
            return Ok(());
        }
        let mut scratch = self.prepare(Action::Touch, ids)?;
        scratch.batch.vals.clear();
        self.outbox.touch(table.table, std::mem::take(&mut scratch.batch), move |batch| scratch.batch = batch)
    }

    /// The memory of a request, with the keys of these ids. Its values are left over from an earlier one.
    pub fn prepare(&self, action: Action, ids: &[i64]) -> Result<Recycled<Scratch>> {
        if ids.len() > MOST_KEYS {
            return Err(misuse(format_args!("a request has at most {MOST_KEYS} ids, and not {}", ids.len())));
        }
        let mut scratch = self.scratch.take();
        let Scratch { grouping, batch, .. } = &mut *scratch;
        let keys = ids.iter().copied().map(key_of);
        grouping.group(keys, ids.len(), self.partition, action.header_keys(), &mut batch.keys);
        Ok(scratch)
    }

    pub fn send<T>(
        &self,
        action: Action,
        Opened { table, has_memory_limit }: Opened,
        mut scratch: Recycled<Scratch>,
        result_of: fn(Recycled<Scratch>) -> T,
    ) -> Result<Pending<T>> {
        if action != Action::Flush {
            self.has_used_rows.store(true, Relaxed);
        }
        let (batch, needs_reservation) =
            (std::mem::take(&mut scratch.batch), has_memory_limit && action.has_rows());
        let ticket = self.outbox.send(Outgoing { action, table, batch, needs_reservation })?;
        Ok(Pending::new(ticket, scratch, result_of))
    }

    /// Sends an action without ids to every server.
    pub fn signal(&self, action: Action, table: Opened) -> Result<Pending<()>> {
        let mut scratch = self.prepare(action, &[])?;
        scratch.batch.vals.clear();
        self.send(action, table, scratch, drop)
    }
}
