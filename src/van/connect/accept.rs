//! Answering a request for a link, without blocking.

use std::io::{self, ErrorKind};
use std::iter::once;
use std::os::fd::AsFd;

use super::channel::Channel;
use super::{Connector, Linked, Rails, own_users_pid};
use crate::backend::Sink;
use crate::base::sys::send_descriptor;
use crate::diag::log::Log;
use crate::memory::Segment;
use crate::transport::shm::ShmPipe;
use crate::van::Van;
use crate::wire::control::{Answer, Holder, LinkRequest};

fn refuse(channel: &mut Channel, cause: &io::Error) {
    channel.send(&Answer::Refused { reason: cause.to_string() });
}

impl Connector {
    /// Why a request is for another node, if it is.
    pub fn misdirection(&self, LinkRequest { job, to, .. }: &LinkRequest) -> Option<String> {
        if *job != self.job {
            return Some(format!("the request is for job {job:016x}, and this is job {:016x}", self.job));
        }
        let name = |node: &Holder| format!("{} (incarnation {})", node.id, node.incarnation);
        (*to != self.me).then(|| format!("the request is for {}, and this is {}", name(to), name(&self.me)))
    }

    /// `is_member` says whether the request's sender is alive and in the job. `further` are the request's other flows.
    pub fn accept(
        &self,
        van: &Van,
        sink: &impl Sink,
        (mut channel, further, rails): (Channel, Vec<Channel>, Rails),
        request: &LinkRequest,
        is_member: bool,
        log: &Log,
    ) -> io::Result<Linked> {
        let (from, is_tcp) = (request.from, channel.is_tcp());
        let check = || {
            if let Some(reason) = self.misdirection(request) {
                return Err(io::Error::other(reason));
            }
            let unexpected = || io::Error::other(format!("{} expects no link from {}", self.me.id, from.id));
            if !is_member || from.id == self.me.id {
                return Err(unexpected());
            }
            self.check_rails(&channel, &rails, from.id, log)?;
            let Some(link) = van.link_to(from).filter(|link| link.pipe().is_some()) else { return Ok(0) };
            let may_resume = is_tcp && link.connection().is_some_and(|connection| !connection.is_dialled);
            may_resume
                .then(|| link.interrupt_before(van, sink, request.connection))
                .flatten()
                .ok_or_else(unexpected)
        };
        let received = check().inspect_err(|cause| refuse(&mut channel, cause))?;
        if !is_tcp {
            return self.accept_local(van, channel, request, log).map(|()| Linked::Anew);
        }
        if !rails.has_lanes() && 1 + further.len() != usize::from(request.flows) {
            let reason = format!(
                "only {} of the link's {} flows have reached {} (PS_TCP_FLOWS=1 needs no others)",
                1 + further.len(),
                request.flows,
                self.me.id
            );
            channel.send(&Answer::Retry { reason: reason.clone() });
            return Err(io::Error::new(ErrorKind::ConnectionAborted, reason));
        }
        channel.send(&Answer::Accepted { received, witness: None });
        match rails.0 {
            Some(Ok(lanes)) => self.attach_rdma(van, from, channel, lanes, false, log),
            _ => self.attach_tcp(
                van,
                from,
                once(channel).chain(further),
                request.connection,
                false,
                request.received,
            ),
        }
    }

    fn accept_local(
        &self,
        van: &Van,
        mut channel: Channel,
        request: &LinkRequest,
        log: &Log,
    ) -> io::Result<()> {
        let prepare = || {
            let pid = own_users_pid(&channel)?;
            if self.same_host.is_none_or(|endpoint| Some(endpoint.nonce) != request.nonce) {
                return Err(io::Error::other("the request lacks this node's nonce"));
            }
            let remote = self.choose_copy(request.from.id, pid, request.witness, log)?;
            Ok((remote, Segment::create(self.segment_bytes())?))
        };
        let (remote, (segment, file)) = prepare().inspect_err(|cause| refuse(&mut channel, cause))?;
        channel.send(&Answer::Accepted { received: 0, witness: self.witness() });
        send_descriptor(channel.as_fd(), file.as_fd())?;
        van.attach(request.from, Box::new(ShmPipe::new(channel.into_socket(), segment, true, remote)))
    }
}
