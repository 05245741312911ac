//! Sends each request for rows to the servers that keep those, and numbers the writes.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::table::keys::Partition;
use crate::table::layout::{Layout, Slicer, segments};
use crate::table::protocol::{Action, ROWS_APP};
use crate::{Batch, Node, Operation, Request, Result, Worker};

/// Numbers the writes of the whole process, since servers cannot tell one of its clients from the next.
static WRITES: AtomicU64 = AtomicU64::new(0);

pub(super) struct Sender {
    worker: Worker<f32>,
    pub partition: Partition,
    /// Only where servers keep copies.
    slicer: Option<Slicer>,
}

impl Sender {
    pub fn new(node: &Node, partition: Partition) -> Result<Self> {
        let worker = Worker::new(node, ROWS_APP, 0)?;
        // A replacement copies the writes that the other servers have, and must get all others from here.
        worker.repeat_unfinished_pushes();
        Ok(Self { worker, partition, slicer: None })
    }

    pub fn arrange(&mut self, layout: &Layout) {
        if layout.has_copies() && self.slicer.is_none() {
            self.slicer = Some(Slicer::new(layout, self.partition));
        }
    }

    /// Numbers a write. Returns the slicer if the request concerns the copies too.
    fn prepare<'a>(
        slicer: &'a mut Option<Slicer>,
        partition: Partition,
        action: Action,
        batch: &mut Batch<f32>,
    ) -> Option<&'a mut Slicer> {
        if action.is_write() {
            let (number, mut header) = (WRITES.fetch_add(1, Relaxed) + 1, 0);
            for rank in 0..partition.servers {
                batch.keys[header] = partition.first_key(rank) + number;
                header += segments(&batch.keys[header..], partition).next().map_or(0, |segment| segment.end);
            }
        }
        slicer.as_mut().filter(|_| action.has_rows() || matches!(action, Action::Reserve | Action::Touch))
    }

    pub fn request(
        &mut self,
        action: Action,
        table: u32,
        mut batch: Batch<f32>,
    ) -> Result<Request<Batch<f32>>> {
        match Self::prepare(&mut self.slicer, self.partition, action, &mut batch) {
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
        match Self::prepare(&mut self.slicer, self.partition, action, &mut batch) {
            Some(slicer) => {
                self.worker.submit_sliced(slicer.slice(&mut batch), batch, action.on(table), done)
            }
            None => self.worker.submit(operation_of(action), batch, action.on(table), done),
        }
        .map(drop)
    }
}

fn operation_of(action: Action) -> Operation {
    if action.is_read() { Operation::Pull } else { Operation::Push }
}
