//! Who gets which rank.

use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;

use crate::base::config::{Config, Role};
use crate::base::id::NodeId;
use crate::base::text::list;
use crate::wire::control::{Join, Policy, Process, Roster, Slot, SlotState};

/// A process that has asked to join.
pub(super) struct Applicant {
    pub join: Join,
    /// Where the scheduler sees it come from.
    pub origin: Option<IpAddr>,
    /// One for each of its customers.
    pub slots: u32,
}

impl Applicant {
    pub fn role(&self) -> Role {
        self.join.role
    }

    fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.join.process.address.into_iter().chain(self.origin)
    }

    /// Where this list of host names and addresses has its host.
    pub fn position_among(&self, hosts: &[String]) -> Option<usize> {
        let mut names: Vec<_> = self.addresses().map(|address| address.to_string()).collect();
        names.push(self.join.process.host.to_lowercase());
        names.iter().find_map(|name| hosts.iter().position(|host| host == name))
    }
}

/// The roster of a complete job, and the id by which each applicant goes.
pub(super) fn make_roster(config: &Config, job: u64, applicants: &[&Applicant]) -> (Roster, Vec<NodeId>) {
    let mut ids = vec![None; applicants.len()];
    let [mut scheduler, servers, mut workers] = [Role::Scheduler, Role::Server, Role::Worker].map(|role| {
        let slots = assign(config, role, applicants).into_iter().zip(0..).map(|(index, rank)| {
            let Join { rank: asked, process, .. } = &applicants[index].join;
            let owner = *ids[index].get_or_insert(NodeId::new(role, asked.unwrap_or(rank)));
            Slot::first(owner, process.clone())
        });
        slots.collect::<Vec<_>>()
    });
    workers.extend((config.num_workers..config.max_workers.unwrap_or(0)).map(|rank| Slot {
        owner: NodeId::new(Role::Worker, rank),
        incarnation: 0,
        state: SlotState::Vacant,
        process: Process::default(),
    }));
    let roster = Roster { job, policy: Policy::of(config), scheduler: scheduler.remove(0), servers, workers };
    (roster, ids.into_iter().flatten().collect())
}

/// For each rank of a role, the index of the applicant that gets it. A requested rank is honoured; the
/// others go by `BYTEPS_ORDERED_HOSTS` or mixed mode, then by address, then by pid, so that a joint process gets
/// the same rank twice.
fn assign(config: &Config, role: Role, applicants: &[&Applicant]) -> Vec<usize> {
    let workers = applicants.iter().filter(|applicant| applicant.role() == Role::Worker);
    let worker_hosts: HashSet<_> = workers.map(|worker| worker.addresses().next()).collect();
    let mut order: Vec<_> = (0..applicants.len()).filter(|&index| applicants[index].role() == role).collect();
    order.sort_by_cached_key(|&index| {
        let (applicant, address) = (applicants[index], applicants[index].addresses().next());
        let position = applicant.position_among(&config.ordered_hosts).unwrap_or(usize::MAX);
        (position, config.mixed_mode && worker_hosts.contains(&address), address, applicant.join.process.pid)
    });

    let mut ranks = vec![None; order.iter().map(|&index| applicants[index].slots as usize).sum()];
    let mut unplaced = Vec::new();
    for index in order {
        let Applicant { join, slots, .. } = applicants[index];
        if let Some(rank) = join.rank {
            ranks[rank as usize] = Some(index);
        }
        unplaced.extend(std::iter::repeat_n(index, *slots as usize - usize::from(join.rank.is_some())));
    }
    let mut unplaced = unplaced.into_iter();
    ranks
        .into_iter()
        .map(|taken| taken.or_else(|| unplaced.next()).expect("there are as many slots as ranks"))
        .collect()
}

/// Sentences about `DMLC_WORKER_ID`: the values below `wanted` that no worker has, and those that several have.
pub(super) fn worker_id_faults<'a>(workers: impl Iterator<Item = &'a Applicant>, wanted: u32) -> Vec<String> {
    let mut holders = BTreeMap::<_, Vec<_>>::new();
    for process in workers.map(|worker| &worker.join.process) {
        holders.entry(process.worker_id.as_deref()).or_default().push(process);
    }
    let mut faults = Vec::new();
    // Only ids that count from 0, as launchers give them, show which are missing.
    let numbers: Option<HashSet<u32>> =
        holders.keys().map(|&id| id?.parse().ok().filter(|&number| number < wanted)).collect();
    if let Some(numbers) = numbers.filter(|numbers| (1..wanted as usize).contains(&numbers.len())) {
        let missing = (0..wanted).filter(|number| !numbers.contains(number));
        faults.push(format!("DMLC_WORKER_ID is missing: {}", list(missing)));
    }
    let repeated = holders.iter().filter(|(id, holders)| id.is_some() && holders.len() > 1);
    let repeated: Vec<_> =
        repeated.flat_map(|(_, holders)| holders).map(|process| format!("({process})")).collect();
    if !repeated.is_empty() {
        faults.push(format!("DMLC_WORKER_ID is repeated: {}", list(repeated)));
    }
    faults
}
