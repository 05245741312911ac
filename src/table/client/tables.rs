//! A worker's access to all tables.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use super::connection::Connection;
use super::dense::Dense;
use super::pending::Pending;
use super::table::Table;
use crate::table::checkpoint::Name;
use crate::table::protocol::{Action, Call, Opened};
use crate::table::spec::Spec;
use crate::table::support::{lock, misuse};
use crate::{Node, Result};

/// Opens tables, and saves and loads them. A worker has one, which any number of threads may share.
pub struct Client {
    connection: Arc<Connection>,
    /// The tables that this worker has opened, by number.
    opened: Mutex<BTreeMap<u32, Opened>>,
}

impl Client {
    /// The client of a worker that has started.
    ///
    /// # Errors
    ///
    /// If the node is no worker or has a client already, or the job has no server.
    pub fn new(node: &Node) -> Result<Self> {
        Ok(Self { connection: Arc::new(Connection::new(node)?), opened: Mutex::default() })
    }

    /// Opens a table of rows. The first worker to do so makes it.
    ///
    /// # Errors
    ///
    /// If the spec is not valid or is a dense one, or the table exists with another.
    pub fn table(&self, name: &str, spec: &Spec) -> Result<Table> {
        if spec.shape.is_some() {
            return Err(misuse(format_args!("table {name:?} has a shape, so open it as a dense parameter")));
        }
        self.open(name, spec)
    }

    /// Opens a dense parameter, whose spec is from [`Spec::dense`].
    ///
    /// # Errors
    ///
    /// If the spec is not valid or has no shape, or the parameter exists with another.
    pub fn dense(&self, name: &str, spec: &Spec) -> Result<Dense> {
        let values = spec
            .dense_values()
            .ok_or_else(|| misuse(format_args!("the dense parameter {name:?} has no shape")))?;
        Ok(Dense::new(self.open(name, spec)?, values))
    }

    fn open(&self, name: &str, spec: &Spec) -> Result<Table> {
        spec.check(name)?;
        let opened = self.connection.open(name, spec)?;
        lock(&self.opened).insert(opened.table, opened);
        Ok(Table::new(self.connection.clone(), name, spec, opened))
    }

    /// Waits until this worker's requests so far have been applied. On a synchronous table that takes the others' pushes.
    fn flush(&self) -> Result<()> {
        let tables: Vec<_> = lock(&self.opened).values().copied().collect();
        let flushes = tables.into_iter().map(|table| self.connection.signal(Action::Flush, table));
        flushes.collect::<Result<Vec<_>>>()?.into_iter().try_for_each(Pending::wait)
    }

    /// Has the servers write all tables to a checkpoint, in place of any of this name. It has this worker's earlier pushes. Any
    /// other push is in it on all servers or on none. One worker's call is enough, and the others may go on training.
    ///
    /// # Errors
    ///
    /// If the name is a path, or a server cannot write. An earlier checkpoint of this name is then as it was.
    pub fn save(&self, name: &str) -> Result<()> {
        Name::new(name)?;
        self.flush()?;
        self.connection.call(&Call::Save { name: name.into() })
    }

    /// Replaces the rows of each table that the checkpoint has, whether it is open yet or not.
    ///
    /// Every worker may call it before its first pull or push. Only the first of those calls loads, and the others get its outcome.
    ///
    /// # Errors
    ///
    /// If there is no such checkpoint, a file is missing or damaged, or the rows do not fit an open table or the memory limit.
    /// Nothing has then changed.
    pub fn load(&self, name: &str) -> Result<()> {
        self.try_load(name, true).map(drop)
    }

    /// Loads a checkpoint if there is one of this name, and returns whether there is.
    ///
    /// # Errors
    ///
    /// The others of [`load`](Self::load).
    pub fn load_if_exists(&self, name: &str) -> Result<bool> {
        self.try_load(name, false)
    }

    fn try_load(&self, name: &str, must_exist: bool) -> Result<bool> {
        Name::new(name)?;
        self.flush()?;
        let is_starting = !self.connection.has_used_rows.load(Relaxed);
        self.connection.call(&Call::Load { name: name.into(), is_starting, must_exist })
    }

    /// The checkpoint of each time that the tables have [fallen back](crate::table::ServerOptions::fall_back) to one, the
    /// earliest first. The pushes since that checkpoint were then undone.
    ///
    /// # Errors
    ///
    /// If the job has failed.
    pub fn fallbacks(&self) -> Result<Vec<String>> {
        self.connection.call(&Call::Fallbacks)
    }

    /// Says that this worker pushes no more, so that tables with a bound on staleness stop waiting for it. Call it before the
    /// node finalizes.
    ///
    /// # Errors
    ///
    /// If the job has failed.
    pub fn close(&self) -> Result<()> {
        self.connection.signal(Action::Close, Opened { table: 0, has_memory_limit: false })?.wait()
    }
}
