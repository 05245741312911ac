//! Server 0's part: it carries out the workers' calls one at a time, on all servers.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::catalog::Catalog;
use crate::table::checkpoint::{Folder, Manifest, Name};
use crate::table::protocol::{Call, Counts, Opened, Order, Written};
use crate::table::rpc::RpcClient;
use crate::table::support::refusal;
use crate::{Group, NodeId, Result};

/// The last save. Where every worker runs the same program, the others' calls for it need not write it again.
struct Saved {
    name: String,
    changes: u64,
    callers: HashSet<NodeId>,
}

/// The last load of a name. A worker that starts late is given its outcome, since a second load would undo the steps that the
/// others have taken meanwhile.
struct Loaded {
    was_found: Result<bool>,
    callers: HashSet<NodeId>,
}

pub(super) struct Coordinator {
    servers: RpcClient,
    folder: Folder,
    catalog: Arc<Catalog>,
    saved: Option<Saved>,
    loaded: HashMap<String, Loaded>,
}

impl Coordinator {
    pub fn new(servers: RpcClient, folder: Folder, catalog: Arc<Catalog>) -> Self {
        Self { servers, folder, catalog, saved: None, loaded: HashMap::new() }
    }

    pub fn answer(&mut self, caller: NodeId, call: Call) -> Result<Value> {
        match call {
            Call::Open { name, spec } => {
                let answers: Vec<Opened> = self.order(Order::Open { name, spec })?;
                let has_memory_limit = answers.iter().any(|answer| answer.has_memory_limit);
                Ok(json!(Opened { has_memory_limit, ..answers[0] }))
            }
            Call::Count { table } => {
                let counts: Vec<Counts> = self.order(Order::Count { table })?;
                Ok(json!(Counts {
                    rows: counts.iter().map(|counts| counts.rows).sum(),
                    steps: counts[0].steps
                }))
            }
            Call::Save { name } => match self.save(caller, &name) {
                Ok(()) => Ok(Value::Null),
                Err(error) => Err(refusal(format_args!("checkpoint {name:?} was not saved: {error}"))),
            },
            Call::Load { name, is_starting, must_exist } => {
                match self.load_once(caller, &name, is_starting) {
                    Ok(false) if must_exist => {
                        Err(refusal(format_args!("{} has no checkpoint {name:?}", self.folder)))
                    }
                    Ok(was_found) => Ok(was_found.into()),
                    Err(error) => Err(refusal(format_args!("checkpoint {name:?} was not loaded: {error}"))),
                }
            }
        }
    }

    fn order<T: DeserializeOwned>(&self, order: Order) -> Result<Vec<T>> {
        self.servers.call(Group::SERVERS, &order)
    }

    /// Gives an order once all servers have stopped after the same writes. The caller resumes them.
    fn order_at_rest<T: DeserializeOwned>(&self, order: Order) -> Result<Vec<T>> {
        let highest =
            |first: Vec<u64>, second: Vec<u64>| first.iter().zip(second).map(|(&a, b)| a.max(b)).collect();
        let writes = self.order(Order::Pause)?.into_iter().reduce(highest).unwrap_or_default();
        self.order::<()>(Order::CatchUp { writes })?;
        self.order(order)
    }

    fn resume_after<T>(&self, outcome: Result<T>) -> Result<T> {
        let resumed = self.order::<()>(Order::Resume);
        outcome.and_then(|value| resumed.map(|_| value))
    }

    fn save(&mut self, caller: NodeId, text: &str) -> Result<()> {
        let name = Name::new(text)?;
        if let Some(Saved { name: last, changes, callers }) = &mut self.saved
            && (last.as_str(), *changes) == (text, self.catalog.changes())
            && self.folder.read_manifest(name).is_ok_and(|manifest| manifest.is_some())
            && callers.insert(caller)
        {
            return Ok(());
        }
        self.folder.begin(name)?;
        let order = Order::Write { name: text.into(), generation: getrandom::u32().map_err(refusal)? };
        let committed = self.resume_after(self.order_at_rest::<Written>(order)).and_then(|written| {
            let changes = written[0].changes;
            let manifest = written.into_iter().map(|written| written.manifest).reduce(Manifest::join);
            self.folder.commit(name, &manifest.expect("this server is one")).map(|()| changes)
        });
        // What cannot be removed now is the next save's error.
        let _ = self.folder.discard(name);
        self.saved = Some(Saved { name: text.into(), changes: committed?, callers: [caller].into() });
        Ok(())
    }

    fn load_once(&mut self, caller: NodeId, name: &str, is_starting: bool) -> Result<bool> {
        if let Some(Loaded { was_found, callers }) = self.loaded.get_mut(name).filter(|_| is_starting)
            && callers.insert(caller)
        {
            return was_found.clone();
        }
        let was_found = self.load(name);
        let mut callers = self.loaded.remove(name).map(|earlier| earlier.callers).unwrap_or_default();
        callers.insert(caller);
        self.loaded.insert(name.into(), Loaded { was_found: was_found.clone(), callers });
        was_found
    }

    /// Returns whether the checkpoint exists.
    fn load(&mut self, name: &str) -> Result<bool> {
        let Some(manifest) = self.folder.read_manifest(Name::new(name)?)? else { return Ok(false) };
        // At rest, since the rows that are kept aside count towards the memory limit, and would make pushes fail.
        let read = self.order_at_rest::<()>(Order::Read { name: name.into(), manifest });
        self.resume_after(read.and_then(|_| self.order::<()>(Order::Install)))?;
        self.saved = None;
        Ok(true)
    }
}
