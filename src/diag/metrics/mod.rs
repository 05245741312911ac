//! What a node measures about itself while it runs. `docs/monitoring.md` says what each number means.

mod gauges;
mod quiet;
mod sampler;
mod skew;
mod timer;

use std::sync::Arc;

pub(crate) use self::gauges::Gauges;
pub(crate) use self::quiet::Quiet;
pub(crate) use self::sampler::{Sampler, Weight};
pub(crate) use self::skew::Skew;
pub(crate) use self::timer::{Stopwatch, Timer};
use crate::wire::status::NodeMetrics;

/// They belong to the node and not to its apps, so that no total falls when an app is deleted.
#[derive(Default)]
pub(crate) struct Meters {
    pub requests: Arc<Timer>,
    pub handlers: Timer,
    pub gauges: Gauges,
    pub quiet: Quiet,
}

impl Meters {
    pub fn read(&self) -> NodeMetrics {
        NodeMetrics {
            request_time: self.requests.read(),
            handler_time: self.handlers.read(),
            gauges: self.gauges.read(),
        }
    }
}
