//! The variables of this process, as a node would read them.

use std::collections::BTreeMap;

use super::findings::{Findings, Level};
use super::spelling::intended;
use crate::base::config::table::{ALL, Fallback, MAX_NODES, Setting};
use crate::base::config::{Config, Role, table, tidy};

type Variables = BTreeMap<String, String>;

/// The node for which the host is checked.
pub(super) struct Subject {
    /// It has defaults for bad settings, and stand-ins for required ones that are missing.
    pub config: Config,
    /// Empty if the role is not known, and two for `joint`.
    pub roles: Vec<Role>,
    /// Whether the settings name the scheduler's host and port.
    pub has_root: bool,
    pub workers: Option<u32>,
    pub servers: Option<u32>,
}

impl Subject {
    pub fn is_scheduler(&self) -> bool {
        self.roles == [Role::Scheduler]
    }

    /// The workers and servers of the job.
    pub fn members(&self) -> Option<u32> {
        Some(self.workers? + self.servers?)
    }
}

pub(super) fn examine(findings: &mut Findings) -> Subject {
    let lossy = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
    let mut variables: Variables =
        std::env::vars_os().map(|(name, value)| (lossy(name), lossy(value))).collect();
    variables.retain(|name, value| is_set(name, value));
    list(&variables, findings);
    check_names(&variables, findings);

    // The C++ headers start a server and a worker for it.
    let role = variables.get_mut(table::DMLC_ROLE.name);
    let joint = role.filter(|role| tidy::value(role).eq_ignore_ascii_case("joint"));
    let is_joint = joint.map(|role| *role = Role::Worker.to_string()).is_some();

    let config = check_values(&mut variables, findings);
    check_effects(&config, findings);
    let has = |setting: &Setting| variables.contains_key(setting.name);
    Subject {
        roles: if is_joint {
            vec![Role::Server, Role::Worker]
        } else if has(table::DMLC_ROLE) {
            vec![config.role]
        } else {
            Vec::new()
        },
        has_root: has(table::DMLC_PS_ROOT_URI) && has(table::DMLC_PS_ROOT_PORT),
        workers: if has(table::DMLC_NUM_WORKER) { Some(config.num_workers) } else { None },
        servers: if has(table::DMLC_NUM_SERVER) { Some(config.num_servers) } else { None },
        config,
    }
}

fn is_set(name: &str, value: &str) -> bool {
    let is_verbatim = name == table::PS_JOB_TOKEN.name;
    !if is_verbatim { value.trim() } else { tidy::value(value) }.is_empty()
}

fn list(variables: &Variables, findings: &mut Findings) {
    let shown = ALL.iter().filter_map(|&Setting { name, .. }| {
        let value = variables.get(*name)?.trim();
        Some(format!("{name}={}", if *name == table::PS_JOB_TOKEN.name { "(not shown)" } else { value }))
    });
    let shown: Vec<_> = shown.collect();
    if !shown.is_empty() {
        findings.note("set", shown.join(" "));
    }
}

/// Shows no value, since any of them may be the token.
fn check_names(variables: &Variables, findings: &mut Findings) {
    for (name, meant) in variables.keys().filter_map(|name| Some((name, intended(name)?))) {
        // Beside the real one, it is most likely a script's own variable.
        let level = if variables.contains_key(meant) { Level::Note } else { Level::Warning };
        let text = format!("{name:?} is no setting, and resembles {meant}");
        findings.add(level, "spelling", text, format_args!("rename it to {meant}, if that is what it means"));
    }
}

/// Reports each bad setting and removes it, so that the other checks can go on.
fn check_values(variables: &mut Variables, findings: &mut Findings) -> Config {
    let (has_role, mut is_valid) = (variables.contains_key(table::DMLC_ROLE.name), true);
    let mut missing = Vec::new();
    // The first round has no stand-ins, and so sees exactly what a node would.
    let mut outcome = Config::from_pairs(&*variables);
    let config = loop {
        let problems = match outcome {
            Ok(config) => break config,
            Err(error) => error.problems,
        };
        for problem in problems {
            let Setting { name, allowed, default, .. } =
                subject_of(&problem).expect("a problem names its setting");
            let was_set = variables.remove(*name).is_some();
            if !was_set && !has_role {
                missing.push(*name);
                continue;
            }
            let unset_or = if matches!(default, Fallback::Required) { "" } else { "unset it, or " };
            let text = problem.rsplit_once("; allowed: ").map_or(&*problem, |(complaint, _)| complaint);
            findings.error("values", text, format_args!("{unset_or}give {name} an allowed value: {allowed}"));
            is_valid = false;
        }
        outcome = Config::from_lookup(|name| variables.get(name).cloned().or_else(|| stand_in(name)));
    };
    if !missing.is_empty() {
        let text = format!("without {}, some checks are left out", missing.join(", "));
        findings.add(Level::Note, "required", text, "for all of them, run this with a node's variables");
    } else if is_valid {
        findings.ok("values", "every value is valid");
    }
    config
}

/// The setting with which a message of the parser starts.
fn subject_of(message: &str) -> Option<&'static Setting> {
    let name = message.split(['=', ' ']).next()?;
    ALL.iter().copied().find(|setting| setting.name == name)
}

/// A value for a required setting that makes no other one bad.
fn stand_in(name: &str) -> Option<String> {
    let stand_ins = [
        (table::DMLC_ROLE, Role::Worker.to_string()),
        (table::DMLC_NUM_WORKER, MAX_NODES.to_string()),
        (table::DMLC_NUM_SERVER, MAX_NODES.to_string()),
        (table::DMLC_PS_ROOT_URI, "unknown.invalid".into()),
        (table::DMLC_PS_ROOT_PORT, "1".into()),
    ];
    stand_ins.into_iter().find(|(setting, _)| setting.name == name).map(|(_, value)| value)
}

fn check_effects(config: &Config, findings: &mut Findings) {
    for warning in &config.warnings {
        let name = subject_of(warning).map_or("it", |setting| setting.name);
        findings.warn("effects", warning, format_args!("change or unset {name}"));
    }
}
