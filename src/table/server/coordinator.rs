//! Server 0's part: it carries out the calls of workers and servers one at a time, on all servers.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_json::{Value, json};

use super::catalog::Catalog;
use super::journal::Journal;
use super::recovery::Recovery;
use super::servers::{Quorum, Servers};
use crate::table::checkpoint::{Folder, Manifest, Name};
use crate::table::layout::Layout;
use crate::table::protocol::{Admission, Call, Counts, LAST_CHECKPOINT, Opened, Order, Position, Written};
use crate::table::rpc::Caller;
use crate::table::spec::Spec;
use crate::table::support::refusal;
use crate::{Identity, Job, Member, MemberState, Result, Role};

/// The last save. Where every worker runs the same program, the others' calls for it need not write it again.
struct Saved {
    name: String,
    changes: u64,
    callers: HashSet<Caller>,
}

/// The last load of a name. A worker that starts late is given its outcome, since a second load would undo the steps that the
/// others have taken meanwhile.
struct Loaded {
    was_found: Result<bool>,
    callers: HashSet<Caller>,
}

pub(super) struct Coordinator {
    servers: Servers,
    identity: Identity,
    job: Job,
    replicas: usize,
    folder: Folder,
    journal: Option<Journal>,
    catalog: Arc<Catalog>,
    saved: Option<Saved>,
    loaded: HashMap<String, Loaded>,
    /// Whether the servers are to be resumed at the end of the call.
    has_paused: bool,
}

impl Coordinator {
    pub fn new(
        servers: Servers,
        (identity, job): (Identity, Job),
        replicas: usize,
        (folder, journal): (Folder, Option<Journal>),
        catalog: Arc<Catalog>,
    ) -> Self {
        let (saved, loaded) = (None, HashMap::new());
        Self { servers, identity, job, replicas, folder, journal, catalog, saved, loaded, has_paused: false }
    }

    /// A call that meets a replacement is made again, once that has its rows.
    pub fn answer(&mut self, caller: Caller, call: &Call) -> Result<Value> {
        if self.catalog.is_empty() || matches!(call, Call::Restore) {
            self.recover()?;
        }
        loop {
            let outcome = self.carry_out(caller, call);
            if outcome.is_err() && self.identity.recovers && self.recover()? {
                continue;
            }
            let resumed = if std::mem::take(&mut self.has_paused) { self.servers.resume() } else { Ok(()) };
            return outcome.and_then(|value| resumed.map(|()| value));
        }
    }

    /// Returns whether there was a replacement. If its rows are gone the servers stay paused, and it fails the job.
    fn recover(&mut self) -> Result<bool> {
        let Self { servers, job, folder, journal, .. } = self;
        let has_restored = Recovery { servers, job, folder, journal: journal.as_ref() }.run()?;
        if has_restored {
            (self.has_paused, self.saved) = (true, None);
        }
        Ok(has_restored)
    }

    fn carry_out(&mut self, caller: Caller, call: &Call) -> Result<Value> {
        match call {
            Call::Open { name, spec } => self.open(caller, name, spec).map(|opened| json!(opened)),
            &Call::Count { table } => {
                let counts: Vec<Counts> = self.servers.order(Order::Count { table })?;
                Ok(json!(Counts {
                    rows: counts.iter().map(|counts| counts.rows).sum(),
                    steps: counts[0].steps
                }))
            }
            Call::Save { name } => self.save(caller, name, false).map(|()| Value::Null),
            Call::Load { name, is_starting, must_exist } => {
                match self.load_once(caller, name, *is_starting) {
                    Ok(false) if *must_exist => {
                        Err(refusal(format_args!("{} has no checkpoint {name:?}", self.folder)))
                    }
                    Ok(was_found) => Ok(was_found.into()),
                    Err(error) => Err(refusal(format_args!("checkpoint {name:?} was not loaded: {error}"))),
                }
            }
            Call::Admit => self.admit(caller).map(|()| Value::Null),
            Call::Fallbacks => {
                Ok(json!(self.journal.as_ref().map(Journal::read).transpose()?.unwrap_or_default().fallbacks))
            }
            Call::Restore => Ok(Value::Null),
            // Tables that nobody has written to must not replace the checkpoint that this job has yet to load.
            Call::Retire if !self.catalog.has_trained() => Ok(false.into()),
            // The pause would have no end, since its replacement has come and gone.
            Call::Retire if !self.is_present(caller)? => Err(refusal("the server has gone")),
            Call::Retire => self.save(caller, LAST_CHECKPOINT, self.identity.recovers).map(|()| true.into()),
        }
    }

    fn is_present(&self, Caller { id, incarnation }: Caller) -> Result<bool> {
        let is_it = |member: &Member| {
            (member.id, member.incarnation, member.state) == (id, incarnation, MemberState::Present)
        };
        Ok(self.job.membership()?.iter().any(is_it))
    }

    /// Decides where the copies go, before any server has a row.
    fn arrange(&self) -> Result<Layout> {
        let layout = match self.catalog.layout() {
            Some(layout) => layout.clone(),
            None => {
                let mut servers = self.job.membership()?;
                servers.retain(|member| member.id.role() == Role::Server);
                let layout = Layout::new(&servers, self.replicas);
                self.servers.order::<()>(Order::Arrange { layout: layout.clone() })?;
                layout
            }
        };
        Ok(layout)
    }

    /// Brings the journal up to date, with the checkpoint that has just been saved or loaded.
    fn note(&self, checkpoint: Option<&str>) -> Result<()> {
        let Some(journal) = &self.journal else { return Ok(()) };
        journal.change(|entries| {
            (entries.layout, entries.tables) =
                (self.catalog.layout().cloned(), self.catalog.summary().tables);
            entries.checkpoint = checkpoint.map(Into::into).or(entries.checkpoint.take());
        })
    }

    fn open(&self, caller: Caller, name: &str, spec: &Spec) -> Result<(Opened, Layout, u64)> {
        let layout = self.arrange()?;
        let answers: Vec<Opened> =
            self.servers.order(Order::Open { name: name.into(), spec: spec.clone() })?;
        self.note(None)?;
        let has_memory_limit = answers.iter().any(|answer| answer.has_memory_limit);
        let clock = self
            .catalog
            .get(answers[0].table)?
            .progress()
            .pushes
            .get(caller.id.rank() as usize)
            .copied()
            .flatten();
        Ok((Opened { has_memory_limit, ..answers[0] }, layout, clock.unwrap_or(0)))
    }

    fn come_to_rest(&mut self, amend: impl Fn(&mut [Position])) -> Result<Vec<Position>> {
        self.has_paused = true;
        self.servers.come_to_rest(Quorum::All, amend)
    }

    /// Has all servers count a worker that has come late from the same step on.
    fn admit(&mut self, Caller { id, incarnation }: Caller) -> Result<()> {
        let worker = id.rank() as usize;
        let end_predecessor = |positions: &mut [Position]| {
            positions[worker].is_lost |= positions[worker].incarnation < incarnation
        };
        let known = self.come_to_rest(end_predecessor)?[worker];
        // It may have gone while its call waited.
        if (known.incarnation, known.has_gone || known.is_lost) > (incarnation, false) {
            return Ok(());
        }
        let count = self.catalog.summary().admission.count + 1;
        self.servers.order::<()>(Order::Admit(Admission { count, worker, incarnation })).map(drop)
    }

    /// A server that is about to be replaced has all `stay_paused`, so that no step ends after its checkpoint.
    fn save(&mut self, caller: Caller, text: &str, stay_paused: bool) -> Result<()> {
        let saved = self.write(caller, text, stay_paused).and_then(|()| self.note(Some(text)));
        self.has_paused &= !stay_paused || saved.is_err();
        saved.map_err(|error| refusal(format_args!("checkpoint {text:?} was not saved: {error}")))
    }

    fn write(&mut self, caller: Caller, text: &str, stay_paused: bool) -> Result<()> {
        let name = Name::new(text)?;
        if let Some(Saved { name: last, changes, callers }) = &mut self.saved
            && (last.as_str(), *changes) == (text, self.catalog.changes())
            && self.folder.read_manifest(name).is_ok_and(|manifest| manifest.is_some())
            && callers.insert(caller)
        {
            return Ok(());
        }
        self.folder.begin(name)?;
        let order =
            Order::Write { name: text.into(), generation: getrandom::u32().map_err(refusal)?, stay_paused };
        let written = self.come_to_rest(|_| ()).and_then(|_| self.servers.order::<Written>(order));
        let committed = written.and_then(|written| {
            let changes = written[0].changes;
            let manifest = written.into_iter().map(|written| written.manifest).reduce(Manifest::join);
            self.folder.commit(name, &manifest.expect("this server is one")).map(|()| changes)
        });
        // What cannot be removed now is the next save's error.
        let _ = self.folder.discard(name);
        self.saved = Some(Saved { name: text.into(), changes: committed?, callers: [caller].into() });
        Ok(())
    }

    fn load_once(&mut self, caller: Caller, name: &str, is_starting: bool) -> Result<bool> {
        let has_come_late = caller.incarnation > 1 || caller.id.rank() >= self.identity.workers;
        match self.loaded.get_mut(name).filter(|_| is_starting) {
            Some(Loaded { was_found, callers }) if !callers.contains(&caller) => {
                callers.insert(caller);
                return was_found.clone();
            }
            // An earlier coordinator has loaded it.
            None if is_starting && self.catalog.has_installed(name) => return Ok(true),
            None if is_starting && has_come_late && self.catalog.has_trained() => {
                return Ok(self.folder.read_manifest(Name::new(name)?)?.is_some());
            }
            _ => {}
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
        self.arrange()?;
        // At rest, since the rows that are kept aside count towards the memory limit, and would make pushes fail.
        self.come_to_rest(|_| ())?;
        self.servers.order::<()>(Order::Read { name: name.into(), manifest, is_fallback: false })?;
        self.servers.order::<()>(Order::Install)?;
        self.saved = None;
        self.note(Some(name)).map(|()| true)
    }
}
