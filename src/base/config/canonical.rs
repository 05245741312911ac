//! Single settings in their plain spelling, for the C++ headers and the `pslite` tool. Both need a few before there is a
//! node, and must read them as the node will.

use super::reader::{Lookup, Reader};
use super::{ConfigError, MAX_NODES, address, parse, rules, table, tidy};

/// `None` if the setting counts as unset.
pub(super) fn setting(name: &str, lookup: Lookup) -> Result<Option<String>, ConfigError> {
    let Some(given) = lookup(name).filter(|given| !tidy::value(given).is_empty()) else { return Ok(None) };
    let mut reader = Reader::new(lookup);
    let seconds = |time: Option<std::time::Duration>| time.unwrap_or_default().as_secs_f64().to_string();
    let node_count = |text: &str| parse::integer(text, 0..=MAX_NODES).map(|count| count.to_string());
    let text = match name {
        "DMLC_ROLE" | "PS_LOG_FORMAT" => Some(tidy::value(&given).to_ascii_lowercase()),
        "DMLC_GROUP_SIZE" => reader
            .get(table::DMLC_GROUP_SIZE, |text| parse::integer(text, 1..=u8::MAX))
            .map(|size| size.to_string()),
        "DMLC_NUM_WORKER" => reader.get(table::DMLC_NUM_WORKER, node_count),
        "DMLC_NUM_SERVER" => reader.get(table::DMLC_NUM_SERVER, node_count),
        "DMLC_NODE_HOST" => reader.get(table::DMLC_NODE_HOST, address::host),
        "DMLC_PS_ROOT_URI" => rules::root_host(&mut reader),
        "DMLC_PS_ROOT_PORT" => rules::root_port(&mut reader).map(|port| port.to_string()),
        "PS_HEARTBEAT_TIMEOUT" => Some(seconds(rules::heartbeat_timeout(&mut reader))),
        "PS_RECOVERY_TIMEOUT" => rules::recovery_timeout(&mut reader).map(seconds),
        "PS_VERBOSE" => Some(rules::verbosity(&mut reader).to_string()),
        _ => Some(tidy::value(&given).into()),
    };
    reader.finish().map(|_warnings| text)
}
