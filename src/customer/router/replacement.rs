//! Turning from a dead peer to its replacement. The messages that the dead one has not answered go to the replacement,
//! in their first order and before any new one.

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::sync::Mutex;
use crate::customer::endpoints::Endpoints;
use crate::customer::request::{Purpose, Replay};
use crate::wire::control::Holder;

/// How often a peer has been exchanged for its replacement. It is locked meanwhile.
#[derive(Default)]
pub(super) struct Renewals(Mutex<u64>);

impl Renewals {
    /// Waits for a renewal that is under way.
    pub fn count(&self) -> u64 {
        *self.0.lock()
    }

    /// Holds back new messages to the peer's rank, and runs `switch_link`. Once `deliver_replies` has brought in the
    /// last replies of the process called `gone`, it sends what that has not answered.
    pub fn renew(
        &self,
        endpoints: &Endpoints,
        peer: Holder,
        gone: &str,
        switch_link: impl FnOnce(),
        deliver_replies: impl FnOnce(),
        send: impl Fn(Replay) -> Result<()>,
    ) -> Result<()> {
        let mut count = self.0.lock();
        *count += 1;
        endpoints.set_renewing(Some(peer.id));
        for endpoint in endpoints.iter() {
            endpoint.table.lock().renewing = Some(peer.id);
        }
        switch_link();
        endpoints.set_renewing(None);
        deliver_replies();
        let error = Error::new(ErrorKind::PeerLeft, format_args!("the request needs {gone}, which has died"));
        for endpoint in endpoints.iter() {
            // The library never saw the messages of a program's own protocol as a request's, so it has kept none.
            endpoint.fail(|request| {
                let is_lost = matches!(request.purpose, Purpose::Other) && request.awaits(peer.id);
                if is_lost { Some(error.clone()) } else { None }
            });
            loop {
                let messages = endpoint.take_unanswered(peer);
                if messages.is_empty() {
                    break;
                }
                messages.into_iter().try_for_each(&send)?;
            }
        }
        Ok(())
    }
}
