//! The workers' side.

mod connection;
mod dense;
mod oneshot;
mod outbox;
mod pending;
mod sender;
mod table;
mod tables;

pub use dense::Dense;
pub use pending::{Pending, Rows};
pub use table::Table;
pub use tables::Client;
