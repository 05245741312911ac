//! Flow control of requests. Each stream of a link may have a window of them sent and not yet handled.
//!
//! A refund says what has been handled since the last one. So a stream with nothing outstanding needs no state at
//! either end, and a program may make and delete any number of apps.

use super::message::cost;
use crate::wire::frame::{Envelope, Stream};

/// The cost of the requests of one stream that may be received and not yet handled. Part of the protocol.
const WINDOW: u64 = 8 << 20;
/// What higher priorities may cost beyond that. Otherwise one large request would hold them back until it is handled.
const OVERDRAFT: u64 = 1 << 20;
/// A receiver that owes refunds on this many streams pays them all.
const MOST_DEBTS: usize = 256;

#[derive(Default)]
struct Account {
    stream: Stream,
    /// The cost of the requests that have been sent, less the refunds.
    outstanding: u64,
    /// Requests above this priority may start without credit, for this much in all.
    overdraft: (i32, u64),
    /// The requests that have been announced and have not started.
    waiting: usize,
    /// Whether its app object has been deleted.
    is_closed: bool,
}

impl Account {
    fn spend(&mut self, request: &Envelope) {
        let cost = cost(request.total());
        if self.outstanding < WINDOW {
            self.overdraft = (request.meta.priority, OVERDRAFT);
        } else {
            self.overdraft.1 -= cost;
        }
        self.outstanding += cost;
    }
}

/// The sender's side.
#[derive(Default)]
pub(super) struct Credit {
    /// In the order of their streams.
    accounts: Vec<Account>,
}

impl Credit {
    fn find(&self, stream: Stream) -> Result<usize, usize> {
        self.accounts.binary_search_by_key(&stream, |account| account.stream)
    }

    fn account(&self, stream: Stream) -> Option<&Account> {
        self.accounts.get(self.find(stream).ok()?)
    }

    fn open(&mut self, stream: Stream) -> &mut Account {
        let index = self.find(stream).unwrap_or_else(|index| {
            self.accounts.insert(index, Account { stream, ..Account::default() });
            index
        });
        self.accounts[index].is_closed = false;
        &mut self.accounts[index]
    }

    /// Starts a request at once, if none of its stream waits and there is credit.
    #[inline]
    pub fn try_spend(&mut self, request: &Envelope) -> bool {
        let account = self.open(request.meta.stream);
        let is_admitted = account.waiting == 0 && account.outstanding < WINDOW;
        if is_admitted {
            account.spend(request);
        }
        is_admitted
    }

    /// Counts a request that waits for its turn.
    pub fn announce(&mut self, stream: Stream) {
        self.open(stream).waiting += 1;
    }

    /// Whether an announced request may start.
    pub fn admits(&self, request: &Envelope) -> bool {
        self.account(request.meta.stream).is_some_and(|&Account { outstanding, overdraft, .. }| {
            outstanding < WINDOW
                || request.meta.priority > overdraft.0 && cost(request.total()) <= overdraft.1
        })
    }

    /// Starts a request that it admits.
    pub fn spend(&mut self, request: &Envelope) {
        self.change(request.meta.stream, |account| {
            account.spend(request);
            account.waiting -= 1;
        });
    }

    pub fn refund(&mut self, stream: Stream, cost: u64) {
        self.change(stream, |account| account.outstanding = account.outstanding.saturating_sub(cost));
    }

    /// Forgets a stream as soon as all its requests have been refunded.
    pub fn close(&mut self, stream: Stream) {
        self.change(stream, |account| account.is_closed = true);
    }

    #[inline]
    fn change(&mut self, stream: Stream, change: impl FnOnce(&mut Account)) {
        let Ok(index) = self.find(stream) else { return };
        change(&mut self.accounts[index]);
        if let Account { is_closed: true, outstanding: 0, waiting: 0, .. } = self.accounts[index] {
            self.accounts.remove(index);
        }
    }

    /// The streams on which requests have been sent.
    pub fn streams(&self) -> impl ExactSizeIterator<Item = Stream> {
        self.accounts.iter().map(|account| account.stream)
    }
}

/// The receiver's side: what it has handled and not yet refunded, in the order of the streams.
#[derive(Default)]
pub(super) struct Debts(Vec<(Stream, u64)>);

impl Debts {
    /// Counts a request as handled, and calls `refund` for what is worth a frame.
    #[inline]
    pub fn add(&mut self, stream: Stream, cost: u64, mut refund: impl FnMut(Stream, u64)) {
        let index = self.0.binary_search_by_key(&stream, |&(own, _)| own).unwrap_or_else(|mut index| {
            if self.0.len() == MOST_DEBTS {
                self.0.drain(..).for_each(|(stream, owed)| refund(stream, owed));
                index = 0;
            }
            self.0.insert(index, (stream, 0));
            index
        });
        let owed = &mut self.0[index].1;
        *owed += cost;
        if *owed >= WINDOW / 4 {
            refund(stream, std::mem::take(owed));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::frame::Meta;

    #[test]
    fn the_streams_of_deleted_apps_are_forgotten_at_both_ends() {
        let (mut credit, mut debts) = (Credit::default(), Debts::default());
        for customer in 0..10_000 {
            let stream = Stream { customer, ..Stream::default() };
            assert!(credit.try_spend(&Envelope { meta: Meta { stream, ..Meta::default() }, sizes: [0; 4] }));
            credit.close(stream);
            debts.add(stream, cost(0), |stream, cost| credit.refund(stream, cost));
            assert!(credit.streams().eq(debts.0.iter().map(|&(stream, _)| stream)));
        }
        assert!(credit.streams().len() <= MOST_DEBTS);
    }
}
