//! Flow control of requests. Each stream of a link may have a window of them sent and not yet handled.
//!
//! A refund says what has been handled since the last one. So a stream with nothing outstanding needs no state at
//! either end, and a program may make and delete any number of apps.

use std::time::Duration;

use crate::base::branch::likely;
use crate::message::cost;
use crate::wire::frame::{Meta, Stream};

/// The cost of the requests of one stream that may be received and not yet handled. Part of the protocol.
const WINDOW: u64 = 8 << 20;
/// What higher priorities may cost beyond that. Otherwise one large request would hold them back until it is handled.
const OVERDRAFT: u64 = 1 << 20;
/// A receiver that owes refunds on this many streams pays them all.
const MOST_DEBTS: usize = 256;
/// A slow handler is refunded this often, so that its sender sees that it has not stopped.
const REFUND_PERIOD: Duration = Duration::from_millis(100);

/// A request, as flow control sees it.
#[derive(Clone, Copy)]
pub(crate) struct Charge {
    pub stream: Stream,
    pub priority: i32,
    cost: u64,
}

impl Charge {
    #[inline]
    pub fn new(meta: &Meta, bytes: u64) -> Self {
        Self { stream: meta.stream, priority: meta.priority, cost: cost(bytes) }
    }
}

#[derive(Default)]
struct Account {
    stream: Stream,
    /// The cost of the requests that have been sent, less the refunds.
    outstanding: u64,
    refunds: u64,
    /// Requests above this priority may start without credit, for this much in all.
    overdraft: (i32, u64),
    /// The requests that have been announced and have not started.
    waiting: usize,
    /// Whether its app object has been deleted.
    is_closed: bool,
}

impl Account {
    #[inline]
    fn spend(&mut self, &Charge { priority, cost, .. }: &Charge) {
        if self.outstanding < WINDOW {
            self.overdraft = (priority, OVERDRAFT);
        } else {
            self.overdraft.1 -= cost;
        }
        self.outstanding += cost;
    }
}

/// The sender's side.
#[derive(Default)]
pub(crate) struct Credit {
    /// In the order of their streams.
    accounts: Vec<Account>,
    /// The index of the one that was opened last, which is likely to be the next.
    latest: usize,
}

impl Credit {
    fn find(&self, stream: Stream) -> Result<usize, usize> {
        self.accounts.binary_search_by_key(&stream, |account| account.stream)
    }

    fn account(&self, stream: Stream) -> Option<&Account> {
        self.accounts.get(self.find(stream).ok()?)
    }

    #[inline(always)]
    fn open(&mut self, stream: Stream) -> &mut Account {
        if self.accounts.get(self.latest).is_none_or(|account| account.stream != stream) {
            self.turn_to(stream);
        }
        let account = &mut self.accounts[self.latest];
        account.is_closed = false;
        account
    }

    #[cold]
    fn turn_to(&mut self, stream: Stream) {
        self.latest = self.find(stream).unwrap_or_else(|index| {
            self.accounts.insert(index, Account { stream, ..Account::default() });
            index
        });
    }

    /// Starts a request at once, if none of its stream waits and there is credit.
    #[inline]
    pub fn try_spend(&mut self, request: &Charge) -> bool {
        let account = self.open(request.stream);
        let is_admitted = likely(account.waiting == 0 && account.outstanding < WINDOW);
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
    pub fn admits(&self, request: &Charge) -> bool {
        self.account(request.stream).is_some_and(|&Account { outstanding, overdraft, .. }| {
            outstanding < WINDOW || request.priority > overdraft.0 && request.cost <= overdraft.1
        })
    }

    /// Starts a request that it admits.
    pub fn spend(&mut self, request: &Charge) {
        self.change(request.stream, |account| {
            account.spend(request);
            account.waiting -= 1;
        });
    }

    pub fn refund(&mut self, stream: Stream, cost: u64) {
        self.change(stream, |account| {
            account.outstanding = account.outstanding.saturating_sub(cost);
            account.refunds += 1;
        });
    }

    /// How many refunds a stream has had.
    pub fn refunds(&self, stream: Stream) -> u64 {
        self.account(stream).map_or(0, |account| account.refunds)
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

/// What the receiver has handled of one stream, and not yet refunded.
struct Debt {
    stream: Stream,
    cost: u64,
    /// The time of the last refund.
    since: Duration,
}

/// The receiver's side, in the order of the streams.
#[derive(Default)]
pub(crate) struct Debts(Vec<Debt>);

impl Debts {
    /// Counts a request as handled, and calls `refund` for what is worth a frame.
    #[inline]
    pub fn add(&mut self, stream: Stream, cost: u64, now: Duration, mut refund: impl FnMut(Stream, u64)) {
        let index = self.0.binary_search_by_key(&stream, |debt| debt.stream).unwrap_or_else(|mut index| {
            if self.0.len() == MOST_DEBTS {
                self.0.drain(..).for_each(|debt| refund(debt.stream, debt.cost));
                index = 0;
            }
            self.0.insert(index, Debt { stream, cost: 0, since: now });
            index
        });
        let debt = &mut self.0[index];
        debt.cost += cost;
        if debt.cost >= WINDOW / 4 || now >= debt.since + REFUND_PERIOD {
            refund(stream, debt.cost);
            (debt.cost, debt.since) = (0, now);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_streams_of_deleted_apps_are_forgotten_at_both_ends() {
        let (mut credit, mut debts) = (Credit::default(), Debts::default());
        for customer in 0..10_000 {
            let stream = Stream { customer, ..Stream::default() };
            assert!(credit.try_spend(&Charge::new(&Meta { stream, ..Meta::default() }, 0)));
            credit.close(stream);
            debts.add(stream, cost(0), Duration::ZERO, |stream, cost| credit.refund(stream, cost));
            assert!(credit.streams().eq(debts.0.iter().map(|debt| debt.stream)));
        }
        assert!(credit.streams().len() <= MOST_DEBTS);
    }

    #[test]
    fn a_slow_handler_gives_steady_refunds() {
        let (mut debts, mut refunds) = (Debts::default(), Vec::new());
        for millis in (0..=300).step_by(20) {
            debts.add(Stream::default(), 1, Duration::from_millis(millis), |_, cost| {
                refunds.push((millis, cost))
            });
        }
        assert_eq!(refunds, [(100, 6), (200, 5), (300, 5)]);
    }
}
