//! Jobs on awkward networks. Each host is a network namespace that the test makes, without privileges.

macro_rules! require_namespaces {
    () => {
        if !crate::harness::lan::has_namespaces() {
            return;
        }
    };
}

mod addresses;
mod breaks;
mod containers;
mod crews;
mod cuts;
mod firewalls;
mod flows;
mod interfaces;
mod mistakes;
mod pauses;
mod slow_links;
