//! What a node measures about itself, and the numbers that a program adds to that.
//!
//! `pslite status --prometheus` prints them for a whole job, and `docs/monitoring.md` describes them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::node::Node;
use crate::base::error::Result;
use crate::diag::metrics::Meters;
pub use crate::wire::status::{GaugeReading, Histogram, NodeMetrics};

/// A number in its node's report, until the last clone is dropped. Changing it is one atomic operation.
///
/// # Examples
///
/// ```
/// use pslite_rs::{Node, metrics::Gauge};
///
/// let node = Node::new();
/// let entries = Gauge::new(&node, "cache_entries", "The entries of a cache.", &[("cache", "users")])?;
/// entries.set(7);
/// assert_eq!(node.metrics().gauges[0].value, 7);
/// # Ok::<(), pslite_rs::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Gauge(Arc<AtomicU64>);

impl Gauge {
    /// Makes a gauge at 0. If the node has one with this name and these labels, this is a further handle to that one.
    ///
    /// The names of the gauge and its labels are made of `a-z`, `0-9` and `_`. The help and the labels' values may be any text.
    ///
    /// # Errors
    ///
    /// If a name is malformed, or has a meaning already for the library or for Prometheus. Also if the help is empty, the
    /// texts have more than 4 KiB together, or the node has 1,024 gauges.
    pub fn new(node: &Node, name: &str, help: &str, labels: &[(&str, &str)]) -> Result<Self> {
        node.meters()?.gauges.open(name, help, labels).map(Self)
    }

    /// Replaces the value.
    #[inline]
    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    /// Raises the value, or lowers it by a negative change. It wraps around at both ends.
    #[inline]
    pub fn add(&self, change: i64) {
        self.0.fetch_add(change as u64, Relaxed);
    }
}

/// Makes the gauges of one name where the node is not at hand, as in a handler.
#[derive(Clone)]
pub struct GaugeFamily {
    meters: Arc<Meters>,
    name: String,
    help: String,
}

impl GaugeFamily {
    /// It has no gauge yet.
    ///
    /// # Errors
    ///
    /// In a forked child.
    pub fn new(node: &Node, name: &str, help: &str) -> Result<Self> {
        Ok(Self { meters: node.meters()?.clone(), name: name.into(), help: help.into() })
    }

    /// The gauge with these labels.
    ///
    /// # Errors
    ///
    /// Those of [`Gauge::new`].
    pub fn with(&self, labels: &[(&str, &str)]) -> Result<Gauge> {
        self.meters.gauges.open(&self.name, &self.help, labels).map(Gauge)
    }
}
