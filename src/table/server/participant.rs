//! What each server does on the coordinator's orders.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::catalog::Catalog;
use super::copy::Fetcher;
use super::gate::Gate;
use super::request::RowsRequest;
use crate::Result;
use crate::table::checkpoint::{Folder, Manifest, Name, read_rows, write_rows};
use crate::table::keys::Partition;
use crate::table::layout::Layout;
use crate::table::protocol::{Answer, Counts, Opened, Order, Position, Restoration, RowSource, Written};
use crate::table::store::Store;
use crate::table::support::refusal;

/// How long a write that another server has may take to get here.
const CATCH_UP_TIME: Duration = Duration::from_secs(60);

/// What has been read of a checkpoint, until every server has read its own.
pub(super) struct Staged {
    name: String,
    stores: Vec<Store>,
    is_fallback: bool,
}

pub(super) struct Participant {
    pub rank: usize,
    pub incarnation: u32,
    pub partition: Partition,
    pub folder: Folder,
    pub gate: Arc<Gate>,
    pub catalog: Arc<Catalog>,
    /// Only a replacement has one.
    pub fetcher: Option<Fetcher>,
    pub staged: Option<Staged>,
}

impl Participant {
    pub fn obey(&mut self, order: Order) -> Result<Value> {
        let own = (self.rank, self.incarnation);
        let answer = match order {
            Order::Restore(restoration)
                if self.catalog.is_empty() && restoration.replacements.contains(&own) =>
            {
                Answer::Done(json!(self.restore(*restoration).map_err(|error| self.here(error))?))
            }
            _ if self.catalog.is_empty() => Answer::Empty { incarnation: self.incarnation },
            order => Answer::Done(self.carry_out(order)?),
        };
        Ok(json!(answer))
    }

    fn here(&self, error: crate::Error) -> crate::Error {
        refusal(format_args!("on server {}, {error}", self.rank))
    }

    fn carry_out(&mut self, order: Order) -> Result<Value> {
        let catalog = self.catalog.clone();
        Ok(match order {
            Order::Describe => json!(catalog.summary()),
            Order::Arrange { layout } => json!(catalog.arrange(layout)),
            Order::Open { name, spec } => {
                json!(Opened {
                    table: catalog.open(&name, &spec)?,
                    has_memory_limit: catalog.budget.limit().is_some()
                })
            }
            Order::Count { table } => {
                let (store, has_copies) =
                    (&catalog.get(table)?.store, catalog.layout().is_some_and(Layout::has_copies));
                store.evict();
                let rows =
                    if has_copies { store.count_among(self.partition.keys(self.rank)) } else { store.len() };
                json!(Counts { rows, steps: store.steps() })
            }
            Order::Pause => json!(self.gate.pause()),
            Order::CatchUp { positions } => {
                json!(self.catch_up(&positions).map_err(|error| self.here(error))?)
            }
            Order::Measure => json!(catalog.progress()),
            Order::Level { tables, positions, counts_steps } => {
                catalog.level(
                    &tables,
                    |worker| positions[worker].is_lost || positions[worker].has_gone,
                    counts_steps,
                );
                json!(catalog.progress())
            }
            Order::Admit(admission) => {
                self.gate.place(admission.worker, Position::first(admission.incarnation));
                json!(catalog.admit(admission))
            }
            Order::Image => json!(catalog.image()),
            Order::Restore(_) => Value::Null,
            Order::Write { name, generation, stay_paused } => {
                json!(
                    self.write(Name::new(&name)?, generation, stay_paused)
                        .map_err(|error| self.here(error))?
                )
            }
            Order::Read { name, manifest, is_fallback } => {
                self.staged = None;
                let stores = self.read(Name::new(&name)?, &manifest, catalog.layout());
                self.staged =
                    Some(Staged { stores: stores.map_err(|error| self.here(error))?, name, is_fallback });
                Value::Null
            }
            Order::Install => {
                if let Some(Staged { name, stores, is_fallback }) = self.staged.take() {
                    catalog.install(name, stores, is_fallback);
                }
                Value::Null
            }
            Order::Resume => {
                self.staged = None;
                json!(self.gate.resume())
            }
        })
    }

    fn catch_up(&self, positions: &[Position]) -> Result<Vec<Position>> {
        self.gate.catch_up(positions, CATCH_UP_TIME).map_err(|worker| {
            refusal(format_args!(
                "a push of worker {worker} that another server has did not arrive within {CATCH_UP_TIME:?}"
            ))
        })
    }

    fn write(&self, name: Name<'_>, generation: u32, stay_paused: bool) -> Result<Written> {
        let staging = self.folder.staging(name);
        if !staging.is_dir() {
            return Err(refusal(format_args!(
                "{staging:?} is missing, although server 0 has made it. All servers must share the folder of checkpoints"
            )));
        }
        let written = self.catalog.map_stores(|(number, store)| {
            write_rows(
                store,
                &staging,
                Folder::file_name(number, self.rank, generation),
                self.rank,
                self.partition,
            )
        })?;
        let changes = self.catalog.changes();
        if !stay_paused {
            // Training need not wait for the disk.
            self.gate.resume();
        }
        let synced = written.into_iter().map(|(table, file)| match file.sync_all() {
            Ok(()) => Ok(table),
            Err(cause) => {
                Err(refusal(format_args!("cannot write {:?}: {cause}", staging.join(&table.files[0].name))))
            }
        });
        Ok(Written { manifest: Manifest::new(synced.collect::<Result<_>>()?), changes })
    }

    fn ranges(&self, layout: Option<&Layout>) -> Vec<usize> {
        layout.into_iter().flat_map(|layout| layout.ranges_of(self.rank)).collect()
    }

    /// This server's ranges of a checkpoint's tables.
    fn read(&self, name: Name<'_>, manifest: &Manifest, layout: Option<&Layout>) -> Result<Vec<Store>> {
        let (folder, budget) = (self.folder.checkpoint(name), &self.catalog.budget);
        let replaced =
            manifest.tables.iter().map(|table| self.catalog.check_load(table)).sum::<Result<u64>>()?;
        let mut stores = Vec::new();
        for table in &manifest.tables {
            let store = Store::new(&table.name, &table.spec, table.steps, budget.clone());
            for range in self.ranges(layout) {
                read_rows(&folder, table, self.partition, range, |row| {
                    store.restore(row);
                    match budget.limit().filter(|&limit| budget.used().saturating_sub(replaced) > limit) {
                        Some(limit) => Err(refusal(format_args!(
                            "the rows do not fit in the memory limit of {limit} bytes"
                        ))),
                        None => Ok(()),
                    }
                })?;
            }
            stores.push(store);
        }
        Ok(stores)
    }

    /// Gives this replacement the state that the others are paused in. Returns the number of its rows.
    fn restore(
        &self,
        Restoration { survivors, image, layout, positions, rows, .. }: Restoration,
    ) -> Result<u64> {
        let fetcher = self.fetcher.as_ref().expect("only a replacement is empty");
        let keeper =
            |range| layout.as_ref()?.keepers(range).iter().copied().find(|rank| survivors.contains(rank));
        let (stores, sources): (Vec<_>, Vec<_>) = match &rows {
            RowSource::Checkpoint { name, manifest } => {
                let stores = self.read(Name::new(name)?, manifest, layout.as_ref())?;
                (stores, survivors.first().map(|&source| (source, None)).into_iter().collect())
            }
            RowSource::Copies => {
                let source_of =
                    |range| Ok((keeper(range).ok_or_else(|| refusal("a range has no copy"))?, Some(range)));
                let sources =
                    self.ranges(layout.as_ref()).into_iter().map(source_of).collect::<Result<Vec<_>>>()?;
                let stores = self.catalog.empty_stores(&image);
                for (store, &(source, range)) in
                    stores.iter().flat_map(|store| sources.iter().map(move |source| (store, source)))
                {
                    range.map_or(Ok(()), |range| fetcher.fetch_rows(source, range, store))?;
                }
                (stores, sources)
            }
        };
        let mut writes = Vec::new();
        for (_, table) in image.open.iter().zip(0..).filter(|(open, _)| open.spec.staleness.is_some()) {
            let copied = fetcher.fetch_writes(table, sources.iter().copied())?;
            writes.extend(
                copied.map(|write| (write.is_pending, RowsRequest::copied(write, table, self.partition))),
            );
        }
        let rows = stores.iter().map(Store::len).sum();
        layout.into_iter().for_each(|layout| self.catalog.arrange(layout));
        positions.into_iter().enumerate().for_each(|(worker, position)| self.gate.place(worker, position));
        self.catalog.restore(image, stores, writes);
        Ok(rows)
    }
}
