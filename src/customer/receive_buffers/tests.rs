//! Receive buffers that are replaced while pushes and replies use them. Values arrive here as over a link that reads in
//! place.

use std::ptr::NonNull;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use super::*;
use crate::base::config::Role;
use crate::memory::{Buffer, Extent};
use crate::message::NodeMemory;
use crate::wire::frame::Meta;

const LEN: usize = 64 << 10;

struct Server {
    memory: NodeMemory,
    receive_buffers: ReceiveBuffers,
    block: Buffer,
}

fn worker() -> NodeId {
    NodeId::new(Role::Worker, 0)
}

impl Server {
    fn new() -> Self {
        let memory = NodeMemory::new();
        Self {
            block: memory.pool.buffer(4 * LEN).unwrap(),
            receive_buffers: ReceiveBuffers::default(),
            memory,
        }
    }

    fn part(&self, range: Range<usize>) -> Extent {
        Extent::Host(NonNull::slice_from_raw_parts(self.block.as_raw(), self.block.len())).part(range)
    }

    /// The result counts the buffer's owner.
    fn register(&self, key: u64, range: Range<usize>) -> Arc<()> {
        let owner = Arc::new(());
        // SAFETY: the block outlives every message of a test.
        let receive_buffer = unsafe { ReceiveBuffer::new(self.part(range), Box::new(owner.clone())) };
        self.receive_buffers.add(&self.memory, worker(), key, receive_buffer);
        owner
    }

    fn arrive(&self, key: u64, len: usize, byte: u8, in_place: bool) -> Message {
        let meta = Meta { request: true, push: true, ..Meta::default() };
        let content = [&key.to_ne_bytes()[..], &vec![0; len], &[], &[]];
        let mut push = Message::copy_of(&self.memory, worker(), meta, content.into()).unwrap();
        self.receive_buffers.claim(&self.memory, &mut push, || in_place);
        push.section_mut(VALS).fill(byte);
        push
    }

    /// Gives the push to a handler that expects these bytes at this offset of the block, or else in the pool.
    #[track_caller]
    fn handle(&self, mut push: Message, byte: u8, offset: Option<usize>) {
        let _guard = push.settle(&self.memory).unwrap();
        let found = push.receive_buffer().map(|_| push.vals().addresses().start - self.block.as_ptr().addr());
        assert_eq!(found, offset);
        assert!(push.section(VALS).iter().all(|&each| each == byte));
    }

    fn reply(&self, range: Range<usize>, is_read_in_place: bool) -> Lent {
        let vals = self.part(range).as_raw();
        // SAFETY: the block outlives every message of a test.
        let lent =
            Lent::owning(&self.memory.pool, (), |()| [&[][..], unsafe { vals.as_ref() }, &[], &[]].into());
        let (reply, mut ready) = (Payload::Lent(lent.unwrap()), ReadyTokens::default());
        match self.receive_buffers.protect(&self.memory, reply, &mut ready, || is_read_in_place).unwrap() {
            Payload::Lent(lent) => lent,
            Payload::Borrowed(_) => unreachable!(),
        }
    }
}

#[test]
fn queued_pushes_go_to_the_buffer_that_is_registered_when_they_are_handled() {
    for in_place in [false, true] {
        for start in [0, 1, LEN / 2, 2 * LEN] {
            let server = Server::new();
            server.register(7, 0..LEN);
            let [first, longer] =
                [(LEN, 1), (2 * LEN, 2)].map(|(len, byte)| server.arrive(7, len, byte, in_place));
            assert_eq!(first.receive_buffer().is_some(), in_place);
            server.register(7, start..start + 2 * LEN);
            let later = server.arrive(7, LEN, 3, in_place);
            server.handle(first, 1, Some(start));
            server.handle(longer, 2, Some(start));
            server.handle(later, 3, Some(start));
            assert!(
                server.arrive(7, LEN, 4, true).receive_buffer().is_some(),
                "later pushes arrive in place again"
            );
        }
    }
}

#[test]
fn a_push_that_fitted_when_it_arrived_survives_a_shorter_buffer() {
    let server = Server::new();
    server.register(7, 0..LEN);
    let [in_place, queued] = [1, 2].map(|byte| server.arrive(7, LEN, byte, true));
    server.register(7, 0..8);
    server.handle(in_place, 1, Some(0));
    server.handle(queued, 2, None);
    let error = server.arrive(7, LEN, 3, true).settle(&server.memory).err().unwrap();
    assert!(error.message().ends_with("has room for 8"), "{error}");
}

#[test]
fn a_buffer_that_passes_to_another_key_keeps_the_push_that_is_in_it() {
    let server = Server::new();
    server.register(7, 0..LEN);
    let inside = server.arrive(7, LEN, 1, true);
    server.register(7, LEN..2 * LEN);
    server.register(8, 0..LEN);
    server.handle(server.arrive(8, LEN, 2, true), 2, None);
    server.handle(inside, 1, Some(LEN));
    server.handle(server.arrive(8, LEN, 3, true), 3, Some(0));
}

#[test]
fn a_push_waits_for_a_reply_from_block_that_is_registered_afterwards() {
    for (was_registered, is_read_in_place) in [(false, false), (false, true), (true, true)] {
        let server = Server::new();
        if was_registered {
            server.register(7, 0..LEN);
            server.register(7, 2 * LEN..3 * LEN);
        }
        let reply = server.reply(0..LEN, is_read_in_place);
        server.register(7, LEN / 2..2 * LEN);
        let (push, (handled, has_handled)) = (server.arrive(7, LEN, 1, true), mpsc::channel());
        assert!(push.receive_buffer().is_none());
        thread::scope(|scope| {
            scope.spawn(|| {
                server.handle(push, 1, Some(LEN / 2));
                handled.send(()).unwrap();
            });
            assert!(has_handled.recv_timeout(Duration::from_millis(50)).is_err());
            drop(reply);
        });
    }
}

#[test]
fn a_reply_from_a_former_buffer_is_copied_and_holds_nothing_back() {
    let server = Server::new();
    server.register(7, 0..LEN);
    server.handle(server.arrive(7, LEN, 1, false), 1, Some(0));
    server.register(7, LEN..2 * LEN);
    let reply = server.reply(0..LEN, false);
    server.register(7, 0..LEN);
    server.handle(server.arrive(7, LEN, 2, true), 2, Some(0));
    assert!(reply.content().host[VALS].iter().all(|&byte| byte == 1));
}

#[test]
fn a_replaced_buffer_is_released_after_its_handler_and_its_reply() {
    let server = Server::new();
    let owner = server.register(7, 0..LEN);
    let guard = server.arrive(7, LEN, 1, false).settle(&server.memory).unwrap();
    server.register(7, LEN..2 * LEN);
    let reply = server.reply(0..LEN, true);
    drop(guard);
    assert_eq!(Arc::strong_count(&owner), 2);
    drop(reply);
    assert_eq!(Arc::strong_count(&owner), 1);
}

#[test]
fn queued_pushes_do_not_go_to_the_buffer_of_a_destroyed_server() {
    let server = Server::new();
    let owner = server.register(7, 0..LEN);
    let [first, second] = [1, 2].map(|byte| server.arrive(7, LEN, byte, false));
    server.receive_buffers.clear(&server.memory);
    assert_eq!(Arc::strong_count(&owner), 1);
    server.handle(first, 1, None);
    server.register(7, LEN..2 * LEN);
    server.handle(second, 2, Some(LEN));
}

#[test]
fn the_history_of_ever_new_buffers_is_bounded_and_forgets_none() {
    let (mut history, count) = (History::default(), History::MOST_RANGES + 10);
    (0..count).for_each(|index| history.add(4 * index..4 * index + 2));
    assert!(history.0.len() <= 10);
    assert!((0..count).all(|index| history.last_overlapping(&(4 * index + 1..4 * index + 2)).is_some()));
}
