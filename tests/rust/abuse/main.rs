//! Jobs of `tests/cpp/abuse.cc` that run for long, or are struck at a random moment. `docs/abuse.md` has the method.

#[path = "../harness/mod.rs"]
pub mod harness;

mod chaos;
mod faults;
mod host;
mod scenario;
mod soak;
