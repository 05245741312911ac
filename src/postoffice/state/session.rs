//! One end of the session between a member and the scheduler. Each end keeps its messages until the other has
//! confirmed them, and sends them again on a new connection.

use std::collections::VecDeque;

use crate::wire::control::{ControlMessage, ToMember, ToScheduler};

pub(super) trait Message: Clone {
    /// Whether it must arrive. The others are repeated anyway, or are stale once a connection has broken.
    fn is_kept(&self) -> bool;
}

impl Message for ToScheduler {
    fn is_kept(&self) -> bool {
        !matches!(
            self,
            Self::Heartbeat(_) | Self::Ack | Self::Explain { .. } | Self::Report(_) | Self::Snapshot(_)
        )
    }
}

impl Message for ToMember {
    fn is_kept(&self) -> bool {
        !matches!(
            self,
            Self::Waiting { .. }
                | Self::Ack
                | Self::Heartbeat { .. }
                | Self::Explanation { .. }
                | Self::AskReport
        )
    }
}

pub(super) struct Session<T> {
    unconfirmed: VecDeque<(u64, T)>,
    sent: u64,
    heard: u64,
}

impl<T: Message> Session<T> {
    pub fn new() -> Self {
        Self { unconfirmed: VecDeque::with_capacity(8), sent: 0, heard: 0 }
    }

    /// Numbers a message, and keeps it if it must arrive.
    pub fn write(&mut self, message: T) -> ControlMessage<T> {
        let mut number = 0;
        if message.is_kept() {
            self.sent += 1;
            number = self.sent;
            self.unconfirmed.push_back((number, message.clone()));
        }
        ControlMessage { number, heard: self.heard, message }
    }

    /// Unwraps a message from the other end, unless it has come before.
    pub fn read<U>(&mut self, ControlMessage { number, heard, message }: ControlMessage<U>) -> Option<U> {
        self.unconfirmed.drain(..self.unconfirmed.partition_point(|&(number, _)| number <= heard));
        let is_new = number == 0 || number > self.heard;
        self.heard = self.heard.max(number);
        if is_new { Some(message) } else { None }
    }

    pub fn unconfirmed(&self) -> impl Iterator<Item = ControlMessage<T>> {
        self.unconfirmed.iter().cloned().map(|(number, message)| ControlMessage {
            number,
            heard: self.heard,
            message,
        })
    }

    pub fn is_confirmed(&self) -> bool {
        self.unconfirmed.is_empty()
    }

    /// Starts again with a new other end. Returns the messages that the old one has not confirmed.
    pub fn restart(&mut self) -> impl Iterator<Item = T> + use<T> {
        std::mem::replace(self, Self::new()).unconfirmed.into_iter().map(|(_, message)| message)
    }

    /// Starts afresh with an other end that may or may not remember this one.
    pub fn forget(&mut self) {
        self.unconfirmed.clear();
        self.heard = 0;
    }
}
