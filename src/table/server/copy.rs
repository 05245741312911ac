//! How a replacement gets its ranges from the servers that keep copies of them. All of these are paused meanwhile.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use borsh::{BorshDeserialize, BorshSerialize};
use bytemuck::{cast_slice, cast_slice_mut};

use super::catalog::Catalog;
use super::request::UnappliedWrite;
use crate::table::keys::Partition;
use crate::table::protocol::COPIES_APP;
use crate::table::rpc::RpcClient;
use crate::table::store::{Cursor, Store, StoredRow};
use crate::table::support::refusal;
use crate::{Command, Key, Node, NodeId, Result, Role, SimpleApp};

/// A piece ends with the row that takes it past this size.
const PIECE_BYTES: usize = 1 << 20;

#[derive(BorshSerialize, BorshDeserialize)]
enum Fetch {
    /// Gives a [`Piece`].
    Rows { table: String, range: usize, from: Cursor },
    /// Gives the [`UnappliedWrite`]s, with the rows of this range if there is one.
    Writes { table: u32, range: Option<usize> },
}

/// An answer may be larger than a message, so it comes in parts. A part is a byte that says whether more follow, and then
/// the next bytes of the answer. An empty request asks for the next.
struct Parts {
    /// For each replacement, what it has yet to get of its last answer.
    rests: HashMap<NodeId, VecDeque<u8>>,
    most_bytes: usize,
}

impl Parts {
    fn first(&mut self, to: NodeId, answer: Vec<u8>) -> Result<Vec<u8>> {
        self.rests.insert(to, answer.into());
        self.next(to)
    }

    fn next(&mut self, to: NodeId) -> Result<Vec<u8>> {
        let mut rest = self.rests.remove(&to).ok_or_else(|| refusal("it has been replaced too"))?;
        let len = rest.len().min(self.most_bytes - 1);
        let part = [&[u8::from(len < rest.len())], &rest.make_contiguous()[..len]].concat();
        rest.drain(..len);
        if !rest.is_empty() {
            self.rests.insert(to, rest);
        }
        Ok(part)
    }
}

#[derive(BorshSerialize, BorshDeserialize)]
struct Piece {
    /// For each row its key, its idle steps and its floats.
    rows: Vec<u8>,
    next: Option<Cursor>,
}

fn read_piece(store: &Store, keys: std::ops::RangeInclusive<Key>, from: Cursor) -> Piece {
    let mut rows = Vec::new();
    let next = store.visit_from(from, |StoredRow { key, floats, idle_steps }| {
        if keys.contains(&key) {
            rows.extend(key.to_le_bytes());
            rows.extend(idle_steps.to_le_bytes());
            rows.extend_from_slice(cast_slice(floats));
        }
        rows.len() < PIECE_BYTES
    });
    Piece { rows, next }
}

fn answer(catalog: &Catalog, partition: Partition, request: &[u8]) -> Result<Vec<u8>> {
    if catalog.is_empty() {
        return Err(refusal("it has been replaced too"));
    }
    match borsh::from_slice(request).map_err(refusal)? {
        Fetch::Rows { table, range, from } => borsh::to_vec(
            &catalog.with_store(&table, |store| read_piece(store, partition.keys(range), from))?,
        ),
        Fetch::Writes { table, range } => borsh::to_vec(&catalog.get(table)?.copy_unapplied(range)),
    }
    .map_err(refusal)
}

/// Gives this server's rows to the replacements that ask.
pub(super) fn serve(node: &Node, catalog: Arc<Catalog>, partition: Partition) -> Result<SimpleApp> {
    let app = SimpleApp::new(node, COPIES_APP, COPIES_APP)?;
    let mut parts = Parts { rests: HashMap::new(), most_bytes: node.identity()?.max_message_bytes as usize };
    app.set_request_handler(move |command: Command| {
        let part = match command.body() {
            [] => parts.next(command.sender()),
            request => {
                answer(&catalog, partition, request).and_then(|bytes| parts.first(command.sender(), bytes))
            }
        };
        let answered = match part {
            Ok(part) => command.respond(&part),
            Err(error) => command.reject(error.message()),
        };
        answered.expect("no handler runs in a forked child");
    });
    Ok(app)
}

pub(super) struct Fetcher {
    servers: RpcClient,
    partition: Partition,
}

impl Fetcher {
    pub fn new(node: &Node, partition: Partition) -> Result<Self> {
        Ok(Self { servers: RpcClient::new(node, COPIES_APP)?, partition })
    }

    fn fetch<T: BorshDeserialize>(&self, source: usize, fetch: &Fetch) -> Result<T> {
        let source = NodeId::new(Role::Server, source as u32);
        let (mut request, mut answer) = (borsh::to_vec(fetch).map_err(refusal)?, Vec::new());
        loop {
            let (_, part) = self.servers.exchange(source, &request, None)?.remove(0);
            answer.extend_from_slice(&part[1..]);
            if part[0] == 0 {
                return borsh::from_slice(&answer).map_err(refusal);
            }
            request.clear();
        }
    }

    /// Adds one range of a table's rows to a store.
    pub fn fetch_rows(&self, source: usize, range: usize, store: &Store) -> Result<()> {
        let (mut floats, mut next) = (vec![0.0; store.spec().width()], Some(Cursor::default()));
        while let Some(from) = next {
            let piece: Piece =
                self.fetch(source, &Fetch::Rows { table: store.name().into(), range, from })?;
            for row in piece.rows.chunks_exact(12 + 4 * floats.len()) {
                let (key, rest) = row.split_first_chunk().expect("a row has a key");
                let (idle_steps, rest) = rest.split_first_chunk().expect("a row has its idle steps");
                cast_slice_mut(&mut floats).copy_from_slice(rest);
                let (key, idle_steps) = (Key::from_le_bytes(*key), u32::from_le_bytes(*idle_steps));
                store.restore(StoredRow { key, floats: &floats, idle_steps });
            }
            next = piece.next;
        }
        Ok(())
    }

    /// A table's unapplied writes in each worker's order, with the range that each of these servers gives, if any.
    pub fn fetch_writes(
        &self,
        table: u32,
        sources: impl Iterator<Item = (usize, Option<usize>)>,
    ) -> Result<impl Iterator<Item = UnappliedWrite>> {
        let mut writes = BTreeMap::new();
        for (source, range) in sources {
            for write in self.fetch::<Vec<UnappliedWrite>>(source, &Fetch::Writes { table, range })? {
                // A pending push may be that of the worker's predecessor, whose numbers were others.
                match writes.entry((write.worker, !write.is_pending, write.number(self.partition))) {
                    Entry::Vacant(entry) => drop(entry.insert(write)),
                    Entry::Occupied(mut entry) => entry.get_mut().append(write),
                }
            }
        }
        Ok(writes.into_values())
    }
}
