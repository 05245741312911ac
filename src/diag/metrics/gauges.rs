//! The numbers that a program publishes in its node's report.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use crate::base::error::{Error, Result};
use crate::base::sync::Mutex;
use crate::wire::status::GaugeReading;

/// Together they keep a report far below the size of a control message that the scheduler accepts.
const MOST_GAUGES: usize = 1024;
const MOST_TEXT_BYTES: usize = 4096;

const OWN_PREFIX: &str = "pslite_";
/// The table server is written against the public API, so this part of the library's names is open.
const TABLE_PREFIX: &str = "pslite_table_";
/// By these Prometheus knows the series of counters and histograms.
const OTHER_TYPES_SUFFIXES: [&str; 4] = ["_total", "_count", "_sum", "_bucket"];
/// The tool adds the first two, and the others have their meanings in Prometheus.
const TAKEN_LABELS: [&str; 6] = ["role", "rank", "job", "instance", "le", "quantile"];

type Labels = Vec<(String, String)>;

struct Entry {
    help: String,
    /// The gauge ends with the program's last handle to it.
    value: Weak<AtomicU64>,
}

#[derive(Default)]
pub(crate) struct Gauges(Mutex<BTreeMap<(String, Labels), Entry>>);

impl Gauges {
    /// The value of the gauge with this name and these labels, which is made if there is none.
    pub fn open(&self, name: &str, help: &str, labels: &[(&str, &str)]) -> Result<Arc<AtomicU64>> {
        let refuse = |why| Error::misuse(format_args!("there can be no gauge {name:?}: {why}"));
        let mut labels: Labels = labels.iter().map(|&(label, value)| (label.into(), value.into())).collect();
        labels.sort();
        check(name, help, &labels).map_err(refuse)?;
        let (key, mut entries) = ((name.to_owned(), labels), self.0.lock());
        if let Some(value) = entries.get(&key).and_then(|entry| entry.value.upgrade()) {
            return Ok(value);
        }
        entries.retain(|_, entry| entry.value.strong_count() > 0);
        if entries.len() >= MOST_GAUGES {
            return Err(refuse(format!("the node has {MOST_GAUGES} already")));
        }
        let value = Arc::default();
        entries.insert(key, Entry { help: help.into(), value: Arc::downgrade(&value) });
        Ok(value)
    }

    pub fn read(&self) -> Vec<GaugeReading> {
        let read = |((name, labels), entry): (&(String, Labels), &Entry)| {
            let value = entry.value.upgrade()?.load(Relaxed);
            Some(GaugeReading { name: name.clone(), help: entry.help.clone(), labels: labels.clone(), value })
        };
        self.0.lock().iter().filter_map(read).collect()
    }
}

fn is_word(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_lowercase())
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
}

/// One wrong line would make Prometheus drop all metrics of the job. The labels are sorted.
fn check(name: &str, help: &str, labels: &Labels) -> std::result::Result<(), String> {
    let names = || labels.iter().map(|(label, _)| label.as_str());
    let bytes: usize = labels.iter().map(|(label, value)| label.len() + value.len()).sum();
    Err(if let Some(wrong) = names().chain([name]).find(|name| !is_word(name)) {
        format!("{wrong:?} must start with one of a-z, and go on with a-z, 0-9 and _")
    } else if name.starts_with(OWN_PREFIX) && !name.starts_with(TABLE_PREFIX) {
        format!("names that start with {OWN_PREFIX} are the library's")
    } else if let Some(suffix) = OTHER_TYPES_SUFFIXES.into_iter().find(|suffix| name.ends_with(suffix)) {
        format!("names that end in {suffix} are those of counters and histograms")
    } else if let Some(taken) = names().find(|label| TAKEN_LABELS.contains(label)) {
        format!("the label {taken} has a meaning already")
    } else if let Some(pair) = labels.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        format!("it has the label {} twice", pair[0].0)
    } else if help.trim().is_empty() {
        "its help is empty".into()
    } else if name.len() + help.len() + bytes > MOST_TEXT_BYTES {
        format!("its name, help and labels have more than {MOST_TEXT_BYTES} bytes")
    } else {
        return Ok(());
    })
}
