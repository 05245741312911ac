//! Who gets which rank.

use std::collections::HashSet;
use std::net::IpAddr;

use crate::config::{Config, Role};
use crate::wire::control::Join;

/// A process that has joined.
pub(super) struct Applicant {
    pub join: Join,
    /// Where the scheduler sees it come from.
    pub origin: Option<IpAddr>,
    /// One for each of its customers.
    pub seats: u32,
}

impl Applicant {
    pub fn role(&self) -> Role {
        self.join.role.role()
    }

    fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.join.process.address.into_iter().chain(self.origin)
    }

    pub fn position_among(&self, hosts: &[String]) -> Option<usize> {
        let mut names: Vec<_> = self.addresses().map(|address| address.to_string()).collect();
        names.push(self.join.process.host.to_lowercase());
        names.iter().find_map(|name| hosts.iter().position(|host| host == name))
    }
}

/// For each rank of a role, the index of the applicant that gets it. A requested rank is honoured; the
/// others go by `BYTEPS_ORDERED_HOSTS` or mixed mode, then by address, then by pid, so that a joint process gets
/// the same rank twice.
pub(super) fn assign(config: &Config, role: Role, applicants: &[&Applicant]) -> Vec<usize> {
    let workers = applicants.iter().filter(|applicant| applicant.role() == Role::Worker);
    let worker_hosts: HashSet<_> = workers.map(|worker| worker.addresses().next()).collect();
    let mut order: Vec<_> = (0..applicants.len()).filter(|&index| applicants[index].role() == role).collect();
    order.sort_by_cached_key(|&index| {
        let (applicant, address) = (applicants[index], applicants[index].addresses().next());
        let position = applicant.position_among(&config.ordered_hosts).unwrap_or(usize::MAX);
        (position, config.mixed_mode && worker_hosts.contains(&address), address, applicant.join.process.pid)
    });

    let mut ranks = vec![None; order.iter().map(|&index| applicants[index].seats as usize).sum()];
    let mut unplaced = Vec::new();
    for index in order {
        let Applicant { join, seats, .. } = applicants[index];
        if let Some(rank) = join.rank {
            ranks[rank as usize] = Some(index);
        }
        unplaced.extend(std::iter::repeat_n(index, *seats as usize - usize::from(join.rank.is_some())));
    }
    let mut unplaced = unplaced.into_iter();
    ranks
        .into_iter()
        .map(|taken| taken.or_else(|| unplaced.next()).expect("there are as many seats as ranks"))
        .collect()
}
