//! Sends each request for rows to the servers that keep those, and numbers the writes.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::table::keys::Partition;
use crate::table::layout::{Layout, Slicer, segments};
use crate::table::protocol::{Action, ROWS_APP};
use crate::{Batch, Key, Node, Operation, Request, Result, Worker};

/// Numbers the writes of the whole process, since servers cannot tell one of its clients from the next.
static WRITES: AtomicU64 = AtomicU64::new(0);

pub(super) struct Sender {
    worker: Worker<f32>,
    pub partition: Partition,
    /// Only where servers keep copies.
    slicer: Option<Slicer>,
    /// By table, the pushes that the servers count for this worker once they have all that was sent.
    clocks: BTreeMap<u32, u64>,
}

impl Sender {
    pub fn new(node: &Node, partition: Partition) -> Result<Self> {
        let worker = Worker::new(node, ROWS_APP, 0)?;
        // A replacement copies the writes that the other servers have, and must get all others from here.
        worker.repeat_unfinished_pushes();
        Ok(Self { worker, partition, slicer: None, clocks: BTreeMap::new() })
    }

    pub fn open(&mut self, table: u32, layout: &Layout, clock: u64) {
        self.clocks.entry(table).or_insert(clock);
        if layout.has_copies() && self.slicer.is_none() {
            self.slicer = Some(Slicer::new(layout, self.partition));
        }
    }

    /// Fills in the header keys of a write.
    fn number(&mut self, action: Action, table: u32, keys: &mut [Key]) {
        if !action.is_write() {
            return;
        }
        let (number, mut start) = (WRITES.fetch_add(1, Relaxed) + 1, 0);
        let clock = self.clocks.get_mut(&table).filter(|_| action == Action::Push);
        let header = [Some(number), clock.map(|clock| std::mem::replace(clock, *clock + 1))];
        for rank in 0..self.partition.servers {
            let offsets = header.into_iter().flatten();
            keys[start..]
                .iter_mut()
                .zip(offsets)
                .for_each(|(key, offset)| *key = self.partition.first_key(rank) + offset);
            start += segments(&keys[start..], self.partition).next().map_or(0, |segment| segment.end);
        }
    }

    pub fn request(
        &mut self,
        action: Action,
        table: u32,
        mut batch: Batch<f32>,
    ) -> Result<Request<Batch<f32>>> {
        self.number(action, table, &mut batch.keys);
        match self.slicer.as_mut().filter(|_| concerns_copies(action)) {
            Some(slicer) => self.worker.request_sliced(slicer.slice(&mut batch), batch, action.on(table)),
            None => self.worker.request(operation_of(action), batch, action.on(table)),
        }
    }

    pub fn submit(
        &mut self,
        action: Action,
        table: u32,
        mut batch: Batch<f32>,
        done: impl FnOnce(Result<()>, Batch<f32>) + Send + 'static,
    ) -> Result<()> {
        self.number(action, table, &mut batch.keys);
        match self.slicer.as_mut().filter(|_| concerns_copies(action)) {
            Some(slicer) => {
                self.worker.submit_sliced(slicer.slice(&mut batch), batch, action.on(table), done)
            }
            None => self.worker.submit(operation_of(action), batch, action.on(table), done),
        }
        .map(drop)
    }
}

fn concerns_copies(action: Action) -> bool {
    action.has_rows() || matches!(action, Action::Reserve | Action::Touch)
}

fn operation_of(action: Action) -> Operation {
    if action.is_read() { Operation::Pull } else { Operation::Push }
}
