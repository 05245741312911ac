//! What each server does on the coordinator's orders.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::catalog::Catalog;
use super::gate::Gate;
use crate::Result;
use crate::table::checkpoint::{Folder, Manifest, Name, read_rows, write_rows};
use crate::table::keys::Partition;
use crate::table::protocol::{Counts, Opened, Order, Written};
use crate::table::store::Store;
use crate::table::support::refusal;

/// How long a write that another server has may take to get here.
const CATCH_UP_TIME: Duration = Duration::from_secs(60);

pub(super) struct Participant {
    pub rank: usize,
    pub partition: Partition,
    pub folder: Folder,
    pub gate: Arc<Gate>,
    pub catalog: Arc<Catalog>,
    /// What has been read of a checkpoint, until every server has read its own.
    pub staged: Vec<Store>,
}

impl Participant {
    pub fn obey(&mut self, order: Order) -> Result<Value> {
        let rank = self.rank;
        let here = |error| refusal(format_args!("on server {rank}, {error}"));
        Ok(match order {
            Order::Open { name, spec } => {
                let has_memory_limit = self.catalog.budget.limit().is_some();
                json!(Opened { table: self.catalog.open(&name, &spec)?, has_memory_limit })
            }
            Order::Count { table } => {
                let table = self.catalog.get(table)?;
                table.store.evict();
                json!(Counts { rows: table.store.len(), steps: table.store.steps() })
            }
            Order::Pause => json!(self.gate.pause()),
            Order::CatchUp { writes } => self.catch_up(&writes).map_err(here)?.into(),
            Order::Write { name, generation } => {
                json!(self.write(Name::new(&name)?, generation).map_err(here)?)
            }
            Order::Read { name, manifest } => self.read(Name::new(&name)?, &manifest).map_err(here)?.into(),
            Order::Install => {
                self.staged.drain(..).for_each(|store| self.catalog.install(store));
                Value::Null
            }
            Order::Resume => {
                self.staged.clear();
                self.resume();
                Value::Null
            }
        })
    }

    fn catch_up(&self, writes: &[u64]) -> Result<()> {
        self.gate.catch_up(writes, CATCH_UP_TIME, |request| self.catalog.handle(request)).map_err(|worker| {
            refusal(format_args!(
                "a push of worker {worker} that another server has did not arrive within {CATCH_UP_TIME:?}"
            ))
        })
    }

    fn resume(&self) {
        self.gate.resume(|request| self.catalog.handle(request));
    }

    fn write(&self, name: Name<'_>, generation: u32) -> Result<Written> {
        let staging = self.folder.staging(name);
        if !staging.is_dir() {
            return Err(refusal(format_args!(
                "{staging:?} is missing, although server 0 has made it. All servers must share the folder of checkpoints"
            )));
        }
        let written = self.catalog.map_stores(|(number, store)| {
            let file_name = Folder::file_name(number, self.rank, generation);
            write_rows(store, &staging, file_name, self.rank, self.partition.servers)
        })?;
        let changes = self.catalog.changes();
        // Training need not wait for the disk.
        self.resume();
        let synced = written.into_iter().map(|(table, file)| match file.sync_all() {
            Ok(()) => Ok(table),
            Err(cause) => {
                Err(refusal(format_args!("cannot write {:?}: {cause}", staging.join(&table.files[0].name))))
            }
        });
        Ok(Written { manifest: Manifest::new(synced.collect::<Result<_>>()?), changes })
    }

    fn read(&mut self, name: Name<'_>, manifest: &Manifest) -> Result<()> {
        let (folder, budget) = (self.folder.checkpoint(name), &self.catalog.budget);
        let replaced =
            manifest.tables.iter().map(|table| self.catalog.check_load(table)).sum::<Result<u64>>()?;
        for table in &manifest.tables {
            let store = Store::new(&table.name, &table.spec, table.steps, budget.clone());
            read_rows(&folder, table, self.partition, self.rank, |row| {
                store.restore(row);
                match budget.limit().filter(|&limit| budget.used().saturating_sub(replaced) > limit) {
                    Some(limit) => {
                        Err(refusal(format_args!("the rows do not fit in the memory limit of {limit} bytes")))
                    }
                    None => Ok(()),
                }
            })?;
            self.staged.push(store);
        }
        Ok(())
    }
}
