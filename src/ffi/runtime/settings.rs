//! The settings that a runtime's nodes start with: the program's, with what `StartPS` says in their place.

use crate::base::config::{Config, Role};
use crate::base::error::Result;
use crate::base::sync::Mutex;
use crate::ffi::settings::canonical;

const RANK: &str = "DMLC_RANK";
const ROLE: &str = "DMLC_ROLE";

/// What a start says in place of the settings.
#[derive(Clone, Copy, Default)]
pub(super) struct Overrides {
    pub role: Option<Role>,
    pub rank: Option<i32>,
}

type Find = dyn Fn(&str) -> Option<String> + Send + Sync;

pub(super) struct Settings {
    find: Box<Find>,
    /// What the library has last put in `DMLC_RANK`.
    exported_rank: Mutex<Option<String>>,
}

impl Settings {
    pub fn new(find: impl Fn(&str) -> Option<String> + Send + Sync + 'static) -> Self {
        Self { find: Box::new(find), exported_rank: Mutex::default() }
    }

    pub fn name_the_joint_role(&self) -> bool {
        (self.find)(ROLE).is_some_and(|role| canonical(ROLE, &role).is_ok_and(|role| role == "joint"))
    }

    pub fn config(&self, overrides: Overrides) -> Result<Config> {
        let mut config = Config::from_lookup(|name| self.value(name, overrides))?;
        config.is_cxx = true;
        Ok(config)
    }

    fn value(&self, name: &str, overrides: Overrides) -> Option<String> {
        match (name, overrides) {
            (ROLE, Overrides { role: Some(role), .. }) => Some(role.to_string()),
            (RANK, Overrides { rank: Some(rank), .. }) => Some(rank.to_string()),
            // The rank that the node had in an earlier job is no request for this one.
            (RANK, _) => (self.find)(RANK).filter(|rank| self.exported_rank.lock().as_ref() != Some(rank)),
            _ => (self.find)(name),
        }
    }

    /// Puts the rank in the process's environment, where ps-lite's programs look for it.
    pub fn export_rank(&self, rank: u32) {
        let rank = rank.to_string();
        let mut exported = self.exported_rank.lock();
        if std::env::var_os(RANK).is_none_or(|present| present != *rank) {
            // SAFETY: ps-lite calls `setenv` during a start too, so its programs do not read the environment meanwhile.
            unsafe { std::env::set_var(RANK, &rank) };
            *exported = Some(rank);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(role: &'static str) -> Settings {
        Settings::new(move |name| match name {
            ROLE => Some(role.into()),
            RANK => Some("3".into()),
            _ => None,
        })
    }

    #[test]
    fn a_starts_role_and_rank_win_over_the_settings() {
        let settings = settings("server");
        let overrides = Overrides { role: Some(Role::Worker), rank: Some(0) };
        assert_eq!(settings.value(ROLE, overrides).unwrap(), "worker");
        assert_eq!(settings.value(RANK, overrides).unwrap(), "0");
        assert_eq!(settings.value(ROLE, Overrides::default()).unwrap(), "server");
        assert_eq!(settings.value(RANK, Overrides::default()).unwrap(), "3");
    }

    #[test]
    fn an_exported_rank_is_no_request() {
        let settings = settings("server");
        *settings.exported_rank.lock() = Some("3".into());
        assert_eq!(settings.value(RANK, Overrides::default()), None);
        *settings.exported_rank.lock() = Some("2".into());
        assert_eq!(settings.value(RANK, Overrides::default()).unwrap(), "3");
    }

    #[test]
    fn the_joint_role_may_be_spelled_loosely() {
        assert!(settings(" \"Joint\" # both").name_the_joint_role());
        assert!(!settings("worker").name_the_joint_role());
    }
}
