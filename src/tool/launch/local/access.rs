//! Closes a local job to the host's other users, and leaves its own user a way in.

use std::collections::BTreeMap;
use std::fmt::Write as _;

use crate::Config;
use crate::base::config::table::{ALL, PS_JOB_TOKEN};
use crate::tool::environment;
use crate::tool::error::{Error, Result};
use crate::tool::launch::job::{Job, OWN_TO_A_NODE, PLACE_ON_A_CLUSTER};
use crate::tool::root::{HeldFile, LaunchedJob};

/// A new secret, unless the user has one or the job's transport allows none.
pub fn make_token() -> Result<Option<String>> {
    // The library knows which settings choose such a transport, and objects to a token there.
    let problems = |token: Option<&str>| {
        let lookup = |name: &str| {
            if name == PS_JOB_TOKEN.name { token.map(Into::into) } else { environment::text(name) }
        };
        Config::from_lookup(lookup).err().map_or(0, |error| error.problems().len())
    };
    if environment::text(PS_JOB_TOKEN.name).is_some() || problems(Some("any")) > problems(None) {
        return Ok(None);
    }
    let mut secret = [0; 32];
    getrandom::fill(&mut secret).map_err(|cause| Error::system("make the job's token", cause))?;
    Ok(Some(secret.iter().fold(String::new(), |mut digits, byte| {
        let _ = write!(digits, "{byte:02x}");
        digits
    })))
}

/// Lets the user's other commands find the job. The error is a warning, since the job runs without that.
pub fn record(job: &Job) -> std::result::Result<HeldFile, String> {
    // A token of the user's may outlive the job, so it stays off the disk.
    let is_shared = |name: &&str| {
        !OWN_TO_A_NODE.contains(name)
            && !PLACE_ON_A_CLUSTER.contains(name)
            && ![PS_JOB_TOKEN.name, "PORT"].contains(name)
    };
    let names = ALL.iter().map(|setting| setting.name).filter(is_shared);
    let inherited = names.filter_map(|name| Some((name, environment::text(name)?)));
    let settings: BTreeMap<_, _> =
        inherited.chain(job.settings()).map(|(name, value)| (name.into(), value)).collect();
    let words: Vec<_> = job.commands.workers.iter().map(|word| word.to_string_lossy()).collect();
    LaunchedJob::record(job.root_port, settings, &words.join(" ")).map_err(|reasons| {
        let loss =
            if job.token.is_some() { "cannot reach it, for lack of its token" } else { "will not find it" };
        format!(
            "the job cannot be recorded ({reasons}), so `pslite status` and `pslite launch --join` {loss}. \
             Set PSLITE_TMPDIR to a folder of yours"
        )
    })
}
