//! Carries requests out on a store, large ones on several threads, and answers them.

use std::sync::Arc;

use super::request::RowsRequest;
use super::thread_pool::ThreadPool;
use crate::table::grouping::Grouping;
use crate::table::keys::Partition;
use crate::table::optimizer::{Optimizer, Update};
use crate::table::protocol::Action;
use crate::table::recycler::{Buffer, Recycler};
use crate::table::store::Store;
use crate::{Key, Origin, Pairs, Responder, Result};

/// A thread takes about this many of a request's values at a time.
const PART_VALUES: usize = 16 << 10;
/// One more thread is woken for this many parts, since waking it takes about as long as a part.
const PARTS_PER_HELPER: usize = 4;

/// The sum of one synchronous step's pushes.
#[derive(Default)]
struct Merged {
    grouping: Grouping,
    keys: Vec<Key>,
    rows: Vec<f32>,
}

impl Buffer for Merged {
    fn bytes(&self) -> usize {
        self.grouping.bytes() + self.keys.bytes() + self.rows.bytes()
    }
}

pub(super) struct Executor {
    responder: Responder<f32>,
    pool: ThreadPool,
    replies: Arc<Recycler<Vec<f32>>>,
    merges: Arc<Recycler<Merged>>,
}

impl Executor {
    pub fn new(responder: Responder<f32>, threads: usize) -> Result<Self> {
        Ok(Self {
            responder,
            pool: ThreadPool::new(threads - 1)?,
            replies: Recycler::new(),
            merges: Recycler::new(),
        })
    }

    pub fn acknowledge(&self, request: &RowsRequest) {
        if let Some(origin) = request.origin() {
            self.reject_on_error(&origin, self.responder.respond(&origin, Pairs::default()));
        }
    }

    pub fn reject(&self, origin: &Origin, reason: &str) {
        self.responder.reject(origin, reason).expect("no handler runs in a forked child");
    }

    fn reject_on_error(&self, origin: &Origin, answered: Result<()>) {
        if let Err(error) = answered {
            self.reject(origin, error.message());
        }
    }

    /// The keys in one part, and the number of threads to wake.
    fn split(store: &Store, keys: &[Key]) -> (usize, usize) {
        let part = PART_VALUES.div_ceil(store.spec().dim);
        (part, keys.len() / part / PARTS_PER_HELPER)
    }

    pub fn pull(&self, store: &Store, request: RowsRequest) {
        let (origin, keys, dim) =
            (request.origin().expect("only writes are copied"), request.keys(), store.spec().dim);
        let (mut reply, (part, helpers)) = (self.replies.take(), Self::split(store, keys));
        reply.resize(keys.len() * dim, 0.0);
        let parts = keys.chunks(part).zip(reply.chunks_mut(part * dim));
        let makes_rows = request.action == Action::Pull;
        self.pool.for_each(helpers, parts, |(keys, into)| store.read(keys, makes_rows, into));
        let answered = self
            .responder
            .respond_with(&origin, (request, reply), |(request, reply)| Pairs::new(request.keys(), reply));
        self.reject_on_error(&origin, answered);
    }

    pub fn write(&self, store: &Store, Pairs { keys, vals: rows, .. }: Pairs<'_, f32>, update: Update) {
        let (part, helpers) = Self::split(store, keys);
        let parts = keys.chunks(part).zip(rows.chunks(part * store.spec().dim));
        self.pool.for_each(helpers, parts, |(keys, rows)| store.write(keys, rows, update));
    }

    /// Takes one step of the optimiser with the sum of these pushes, and the learning rate of the first.
    pub fn step<'a>(&self, store: &Store, pushes: impl Iterator<Item = &'a RowsRequest> + Clone) {
        let (spec, first) = (store.spec(), pushes.clone().next().expect("a step has a push"));
        let update = spec.optimizer.update(first.lr(), store.begin_step(), spec.shape.is_some());
        if pushes.clone().nth(1).is_none() {
            return first.ranges().for_each(|pairs| self.write(store, pairs, update));
        }
        let Merged { grouping, keys, rows } = &mut *self.merges.take();
        let ranges = pushes.flat_map(RowsRequest::ranges);
        let count = ranges.clone().map(|pairs| pairs.keys.len()).sum();
        grouping.group(
            ranges.clone().flat_map(|pairs| pairs.keys).copied(),
            count,
            Partition::new(1),
            0,
            keys,
        );
        rows.clear();
        rows.resize(keys.len() * spec.dim, 0.0);
        let given = ranges.flat_map(|pairs| pairs.vals.chunks(spec.dim));
        grouping.gather(given, spec.dim, spec.optimizer != Optimizer::Assign, rows);
        self.write(store, Pairs::new(keys, rows), update);
    }
}
