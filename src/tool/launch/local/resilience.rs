//! Which losses a local job's settings let it outlive.

use crate::tool::environment::setting;
use crate::tool::error::Result;

pub struct Resilience {
    pub awaits_replacements: bool,
    pub awaits_scheduler: bool,
    pub is_elastic: bool,
}

impl Resilience {
    pub fn from_env() -> Result<Self> {
        let awaits_scheduler = setting("PS_RECOVERY_TIMEOUT")?.is_some();
        Ok(Self {
            awaits_replacements: awaits_scheduler
                || setting("PS_HEARTBEAT_TIMEOUT")?.is_some_and(|seconds| seconds != "0"),
            awaits_scheduler,
            is_elastic: setting("PS_MAX_WORKERS")?.is_some(),
        })
    }
}
