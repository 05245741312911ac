//! Jobs of `pslite serve` that lose and regain nodes. `docs/failures.md` has what they must outlive.

#[path = "../harness/mod.rs"]
pub mod harness;

mod chaos;
mod cluster;
mod elastic;
mod hosts;
mod launched;
mod replicas;
mod returns;
mod trainer;
