//! The size of each open table, among the node's metrics.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::metrics::{Gauge, GaugeFamily};
use crate::table::store::Store;
use crate::{Node, Result};

pub(super) struct Gauges {
    rows: GaugeFamily,
    bytes: GaugeFamily,
}

impl Gauges {
    pub fn new(node: &Node) -> Result<Self> {
        Ok(Self {
            rows: GaugeFamily::new(
                node,
                "pslite_table_rows",
                "The rows of a table on this server, copies included.",
            )?,
            bytes: GaugeFamily::new(
                node,
                "pslite_table_bytes",
                "The memory of a table's rows on this server.",
            )?,
        })
    }

    /// `None` once the node has as many gauges as it may.
    pub fn of(&self, table: &str) -> Option<TableGauges> {
        let [rows, bytes] = [&self.rows, &self.bytes].map(|family| family.with(&[("table", table)]).ok());
        Some(TableGauges { rows: rows?, bytes: bytes?, shown: 0.into() })
    }
}

pub(super) struct TableGauges {
    rows: Gauge,
    bytes: Gauge,
    shown: AtomicU64,
}

impl TableGauges {
    /// It writes nothing while the number of rows stays the same.
    pub fn update(&self, store: &Store) {
        let rows = store.len();
        if self.shown.load(Relaxed) != rows {
            // By the difference, so that the three agree whichever thread comes last.
            let added = rows.wrapping_sub(self.shown.swap(rows, Relaxed)) as i64;
            self.rows.add(added);
            self.bytes.add(added * store.row_bytes() as i64);
        }
    }
}
