//! A node's log lines, as [`Node::on_log`](crate::Node::on_log) gives them to a program.
//!
//! ```
//! use pslite_rs::Node;
//! use pslite_rs::log::Level;
//!
//! let node = Node::new();
//! node.on_log(|record| {
//!     if record.level >= Level::Warning {
//!         println!("{}: {}", record.level, record.escaped_message());
//!     }
//! });
//! ```

pub use crate::diag::log::{Level, Record};
