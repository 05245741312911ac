//! A reply that carries an error, and fails its request alone.

use std::sync::LazyLock;
use std::time::Instant;

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::id::NodeId;
use crate::base::sync::Mutex;
use crate::customer::{Event, Replier};
use crate::diag::log::Throttle;
use crate::gpu::Events;
use crate::message::{Message, Payload, SMALL_BYTES};
use crate::wire::frame::value_type::ValueType;
use crate::wire::frame::{BODY, Meta};

static WARNINGS: LazyLock<(Instant, Mutex<Throttle>)> = LazyLock::new(|| (Instant::now(), Mutex::default()));

impl Replier {
    /// Answers a request with an error. A reason that is too long for a small message is cut.
    pub fn reject(&self, to: NodeId, request: &Meta, reason: &str) -> Result<()> {
        let limit = self.router.job_view().map_or(0, |job_view| job_view.max_message_bytes);
        let body = &reason.as_bytes()[..reason.len().min(SMALL_BYTES).min(limit as usize)];
        let payload = Payload::Borrowed([&[], &[], &[], body].into());
        self.respond(to, request.error_reply(), payload, Events::default())?;

        // The sender may never wait for this request, and then only this line shows that it was not carried out.
        let (began, throttle) = &*WARNINGS;
        let (app, reason) = (request.stream.app, String::from_utf8_lossy(body));
        let line = format!("rejected a request of {to} for app {app}: {reason}");
        throttle.lock().warn(&self.router.log, began.elapsed(), line);
        Ok(())
    }

    /// Keeps the requests that do not fit this type out of the receive buffers.
    pub fn expect_values(&self, value_type: ValueType) -> Result<()> {
        self.router.birth.check()?;
        self.endpoint.receive_buffers.expect_values(value_type);
        Ok(())
    }

    /// Whether a request fits a handler for this type. If it does not, it is rejected.
    #[inline]
    pub fn admits(&self, request: &Message, value_type: ValueType) -> bool {
        let Some(reason) = value_type.objection_to(&request.meta, |section| request.size(section)) else {
            return true;
        };
        if let Err(error) = self.reject(request.sender, &request.meta, &reason) {
            self.router.notify(Event::Fail(error.to_string()));
        }
        false
    }
}

/// The error that a reply carries, if it rejects its request.
pub(super) fn error_in(reply: &Message) -> Option<Error> {
    if !reply.meta.error {
        return None;
    }
    let reason = String::from_utf8_lossy(reply.section(BODY));
    Some(Error::new(ErrorKind::Rejected, format_args!("{} rejected it: {reason}", reply.sender)))
}
