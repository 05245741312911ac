//! How the coordinator gives replacements their rows: from the copies on other servers, or else from a checkpoint.
//!
//! Any server may die at any step, the coordinator included. So each try starts from what the servers say of themselves, and
//! a replacement stays empty until it has all its rows.

use super::journal::{Entries, Journal};
use super::servers::{Quorum::Survivors, Servers};
use crate::table::checkpoint::{Folder, Manifest, Name};
use crate::table::layout::Layout;
use crate::table::protocol::{Answer, Image, Order, Position, Restoration, RowSource, Summary};
use crate::table::support::refusal;
use crate::{Job, Result, Role};

/// The empty servers, each as its rank and its incarnation.
type Replacements = Vec<(usize, u32)>;

pub(super) struct Recovery<'a> {
    pub servers: &'a Servers,
    pub job: &'a Job,
    pub folder: &'a Folder,
    /// Only if the job may fall back to a checkpoint.
    pub journal: Option<&'a Journal>,
}

impl Recovery<'_> {
    /// Restores every replacement. Returns whether there was one, and then the servers are paused.
    pub fn run(&self) -> Result<bool> {
        let mut last_try: Option<(Replacements, Result<()>)> = None;
        loop {
            let (mut replacements, mut survivors) = (Vec::new(), Vec::new());
            for (rank, answer) in self.servers.survey(&Order::Describe)?.into_iter().enumerate() {
                match answer {
                    Answer::Empty { incarnation } => replacements.push((rank, incarnation)),
                    Answer::Done(summary) => survivors.push((rank, summary)),
                }
            }
            match last_try {
                _ if replacements.is_empty() => return Ok(last_try.is_some()),
                // Only a further death is a reason to try again.
                Some((tried, Err(error))) if replacements.iter().all(|own| tried.contains(own)) => {
                    return Err(error);
                }
                _ => {}
            }
            let outcome = self.restore(&replacements, &survivors);
            last_try = Some((replacements, outcome));
        }
    }

    /// Finishes the orders that a lost coordinator has given to only some servers. Returns the layout, if there is one yet.
    fn reconcile(&self, survivors: &[(usize, Summary)]) -> Result<Option<Layout>> {
        let summaries = || survivors.iter().map(|(_, summary)| summary);
        let admissions = || summaries().map(|summary| summary.admission);
        if let Some(latest) = admissions().max().filter(|&latest| admissions().any(|own| own != latest)) {
            self.servers.order_among::<()>(Survivors, Order::Admit(latest))?;
        }
        let Some(layout) = summaries().find_map(|summary| summary.layout.clone()) else { return Ok(None) };
        self.servers.order_among::<()>(Survivors, Order::Arrange { layout: layout.clone() })?;
        let fewest = summaries().map(|summary| summary.tables.len()).min().unwrap_or(0);
        let most = summaries().map(|summary| &summary.tables).max_by_key(|tables| tables.len());
        for (name, spec) in most.into_iter().flatten().skip(fewest).cloned() {
            self.servers.order_among::<serde_json::Value>(Survivors, Order::Open { name, spec })?;
        }
        if summaries().any(|summary| summary.installs != survivors[0].1.installs) {
            self.servers.order_among::<()>(Survivors, Order::Install)?;
        }
        Ok(Some(layout))
    }

    fn restore(&self, replacements: &Replacements, survivors: &[(usize, Summary)]) -> Result<()> {
        let mut layout = self.reconcile(survivors)?;
        let positions = match survivors {
            [] => self.first_positions()?,
            _ => self.servers.come_to_rest(Survivors, |_| ())?,
        };
        let is_survivor = |rank: &usize| survivors.iter().any(|(survivor, _)| survivor == rank);
        let is_copied = |layout: &Layout, range| layout.keepers(range).iter().any(is_survivor);
        let lost = replacements.iter().map(|&(rank, _)| rank).find(|&range| match &layout {
            Some(layout) => !is_copied(layout, range),
            None => survivors.is_empty(),
        });
        let mut written = Entries::default();
        let rows = match lost {
            Some(range) => {
                let loss = describe_loss(range, layout.as_ref());
                written = self.journal.map(Journal::read).ok_or_else(|| {
                    refusal(format_args!(
                        "{loss}. Start the job again, and load a checkpoint. With `pslite serve --replicas 2` each row is on \
                         two servers, and with --fall-back the job goes back to its last checkpoint by itself"
                    ))
                })?.map_err(|error| refusal(format_args!("{loss}, and the job cannot fall back: {error}")))?;
                layout = layout.or(written.layout.clone());
                match layout {
                    Some(_) => self.fall_back(&loss, &written)?,
                    None => RowSource::Copies,
                }
            }
            None => RowSource::Copies,
        };
        let image = self.servers.order_among::<Image>(Survivors, Order::Image)?.into_iter().next();
        if image.is_none() && !survivors.is_empty() {
            return Err(refusal("the last server with rows has been lost"));
        }
        let restoration = Restoration {
            replacements: replacements.clone(),
            survivors: survivors.iter().map(|&(rank, _)| rank).collect(),
            image: image.unwrap_or_else(|| Image::of_tables(written.tables)),
            layout,
            positions,
            rows,
        };
        let restored =
            self.servers.order_among::<Option<u64>>(Survivors, Order::Restore(Box::new(restoration)))?;
        if lost.is_none() {
            let names: Vec<_> = replacements.iter().map(|(rank, _)| format!("server {rank}")).collect();
            let (names, rows) = (names.join(" and "), restored.iter().flatten().sum::<u64>());
            self.job.warn_all(&format!(
                "the tables are whole again: {rows} rows were copied to {names}, and no push was lost"
            ));
        }
        Ok(())
    }

    /// Where the workers are for servers that have had none of their writes.
    fn first_positions(&self) -> Result<Vec<Position>> {
        let mut positions = Vec::new();
        for worker in self.job.membership()?.iter().filter(|member| member.id.role() == Role::Worker) {
            positions.resize(worker.id.rank() as usize, Position::first(0));
            positions.push(Position::first(worker.incarnation));
        }
        Ok(positions)
    }

    /// Takes the survivors back to the last checkpoint. That comes first, since the loss no longer shows once the replacements
    /// have rows.
    fn fall_back(&self, loss: &str, written: &Entries) -> Result<RowSource> {
        let name = written.checkpoint.clone();
        let name = name
            .ok_or_else(|| refusal(format_args!("{loss}, and the job has no checkpoint to fall back to")))?;
        let unusable = |error| {
            refusal(format_args!("{loss}, and the job cannot fall back to checkpoint {name:?}: {error}"))
        };
        let manifest: Option<Manifest> = self.folder.read_manifest(Name::new(&name)?).map_err(unusable)?;
        let manifest =
            manifest.ok_or_else(|| unusable(refusal(format_args!("{} no longer has it", self.folder))))?;
        let read = Order::Read { name: name.clone(), manifest: manifest.clone(), is_fallback: true };
        self.servers.order_among::<()>(Survivors, read).map_err(unusable)?;
        self.journal
            .map_or(Ok(()), |journal| journal.change(|entries| entries.fallbacks.push(name.clone())))?;
        self.job.warn_all(&format!(
            "{loss}. All tables fall back to checkpoint {name:?}, and the pushes since then are undone"
        ));
        self.servers.order_among::<()>(Survivors, Order::Install)?;
        Ok(RowSource::Checkpoint { name, manifest })
    }
}

fn describe_loss(range: usize, layout: Option<&Layout>) -> String {
    let copies = layout.map_or(&[][..], |layout| &layout.keepers(range)[1..]);
    let copies: Vec<_> = copies.iter().map(|rank| format!("server {rank}")).collect();
    let why = match layout {
        None => "every server has been lost".into(),
        Some(_) if copies.is_empty() => "no other server has a copy".into(),
        Some(_) => format!("the copy on {} was lost too", copies.join(" and ")),
    };
    format!("server {range} replaces a lost server, whose rows are gone: {why}")
}
