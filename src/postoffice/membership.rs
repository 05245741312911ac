//! An office as its node sees it, whichever protocol it speaks.

use std::sync::Arc;
use std::time::Duration;

use super::{FailureHook, Haste, Office, Way};
use crate::base::config::{Config, Transport};
use crate::base::error::Result;
use crate::base::id::{Group, NodeId};
use crate::customer::Router;
use crate::van::bootstrap::Native;

/// Declares the methods, and implements each by the office's of the same name.
macro_rules! membership {
    ($(fn $name:ident($($argument:ident: $kind:ty),*) $(-> $result:ty)?;)+) => {
        pub(crate) trait Membership: Send + Sync {
            fn config(&self) -> &Config;
            $(fn $name(&self, $($argument: $kind),*) $(-> $result)?;)+
        }

        impl<W: Way> Membership for Arc<Office<W>> {
            fn config(&self) -> &Config {
                &self.config
            }
            $(fn $name(&self, $($argument: $kind),*) $(-> $result)? {
                Office::$name(self, $($argument),*)
            })+
        }
    };
}

membership! {
    fn join() -> Result<()>;
    fn add_slot() -> Result<bool>;
    fn finish_customer() -> bool;
    fn barrier(group: Group, is_final: bool) -> Result<()>;
    fn final_barrier() -> Result<()>;
    fn leave_slot();
    fn leave(haste: Haste) -> Result<()>;
    fn fail(what: &str);
    fn die(what: &str);
    fn silent_nodes(limit: Duration) -> Vec<NodeId>;
}

/// Opens the node's listeners, for the protocol that its settings choose.
pub(crate) fn open(
    router: Arc<Router>,
    config: Config,
    on_failure: FailureHook,
) -> Result<Box<dyn Membership>> {
    match config.transport {
        #[cfg(feature = "zmq")]
        Transport::Zmq => Ok(Box::new(Office::<crate::zmq::Zmq>::open(router, config, on_failure)?)),
        #[cfg(not(feature = "zmq"))]
        Transport::Zmq => Err(crate::Error::new(
            crate::ErrorKind::Config,
            "the settings choose ZeroMQ, and this library was built without it (USE_ZMQ=0). Build it again without that, \
             or choose another PS_TRANSPORT",
        )),
        _ => Ok(Box::new(Office::<Native>::open(router, config, on_failure)?)),
    }
}
