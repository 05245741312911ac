//! Two vans in one thread, over transports whose pace and content the test controls.

mod fallback;
mod flows;
mod io_pool;

use std::collections::VecDeque;
use std::io::{self, IoSlice, IoSliceMut, Read};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use proptest::prelude::*;
use socket2::{Domain, Socket, Type};

use super::link_table::LinkTable;
use super::progress::ProgressEngine;
use crate::backend::peers::PeerTable;
use crate::backend::{Handled, LinkStatus, Sink, Urgency};
use crate::base::id::NodeId;
use crate::base::sync::{Mutex, wait_until};
use crate::base::sys::interfaces::Interface;
use crate::base::sys::{Guarded, Ready};
use crate::memory::Segment;
use crate::message::{Lent, Message, NodeMemory, OutputBuffer, Payload};
use crate::transport::shm::{Remote, ShmTransport, segment_bytes};
use crate::transport::tcp::TcpTransport;
use crate::transport::{Break, Capabilities, Connection, Description, End, LinkSocket, Transport, tcp};
use crate::wire::control::{Holder, Witness};
use crate::wire::frame::{Descriptor, Envelope, Frame, Meta, Notice, Stream, VALS};
use crate::wire::status::Route;

const LIMIT: u64 = 32 << 20;

type Bytes = Arc<Mutex<VecDeque<u8>>>;

struct NarrowTransport {
    output: Bytes,
    input: Bytes,
    capacity: usize,
    doorbell: LinkSocket,
}

impl Transport for NarrowTransport {
    fn write(&self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let mut output = self.output.lock();
        let before = output.len();
        for slice in slices {
            let room = self.capacity.saturating_sub(output.len());
            output.extend(&slice[..slice.len().min(room)]);
        }
        Ok(output.len() - before)
    }

    fn read(&self, slices: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        // The queue's own `read_vectored` would fill only the first slice.
        let mut input = self.input.lock();
        let read = (&*input.make_contiguous()).read_vectored(slices)?;
        input.drain(..read);
        Ok(read)
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            is_polled: true,
            has_cheap_writes: true,
            is_read_in_place: false,
            may_pin_pages: false,
            is_local: false,
        }
    }

    fn describe(&self, _: &[Interface]) -> Description {
        let route = Route::Shm { direct: false };
        Description {
            name: "a narrow transport".into(),
            route,
            flows: 1,
            devices: Vec::new(),
            interface: None,
        }
    }

    fn has_input(&self) -> bool {
        !self.input.lock().is_empty()
    }

    fn has_room(&self) -> bool {
        self.output.lock().len() < self.capacity
    }

    fn socket(&self) -> &LinkSocket {
        &self.doorbell
    }

    fn handle_event(&self, _: Ready) {}
}

struct Side {
    links: Arc<LinkTable>,
    engine: ProgressEngine,
    received: Mutex<Vec<Message>>,
    ends: Mutex<Vec<End>>,
}

impl Sink for Side {
    type Spent = ();

    fn output_buffer(&self, _: NodeId, _: &Envelope) -> Option<OutputBuffer> {
        None
    }

    fn deliver(&self, message: Message) -> Option<()> {
        self.received.lock().push(message);
        Some(())
    }

    fn link_ended(&self, _: Holder, end: End) {
        self.ends.lock().push(end);
    }

    fn link_broke(&self, _: Holder, _: Break) {}

    fn needs_link(&self, _: NodeId) {}
}

/// Each side knows the other by this id.
const PEER: NodeId = NodeId::SCHEDULER;

fn content(timestamp: i32, len: usize) -> Vec<u8> {
    let mut bytes = [timestamp as u8, 1, 2, 3, 4, 5, 6].repeat(len / 7 + 1);
    bytes.truncate(len);
    bytes
}

impl Side {
    fn new(transport: impl Transport + 'static) -> Self {
        Self::with_memory(|_| transport)
    }

    fn with_memory<T: Transport + 'static>(transport: impl FnOnce(&NodeMemory) -> T) -> Self {
        let memory = NodeMemory::new();
        let links = Arc::new(LinkTable::new(memory.clone(), Arc::new(PeerTable::new(1)), 1, LIMIT).unwrap());
        links.attach(Holder { id: PEER, incarnation: 1 }, Box::new(transport(&memory))).unwrap();
        Self {
            engine: ProgressEngine::new(links.clone()),
            links,
            received: Mutex::default(),
            ends: Mutex::default(),
        }
    }

    fn link(&self) -> &super::link::Link {
        self.links.at(PEER.index()).unwrap()
    }

    fn status(&self) -> LinkStatus {
        self.links.statuses().remove(0)
    }

    fn send(&self, meta: Meta, len: usize) {
        let vals = content(meta.timestamp, len);
        let payload = Payload::Borrowed([&[1; 8][..], &vals, &[], b"body"].into());
        self.links.send(self, PEER, meta, payload, Urgency::Now).unwrap();
    }

    fn poll(&self) {
        self.engine.spin(self, || true);
    }

    fn timestamps(&self) -> Vec<i32> {
        self.received.lock().iter().map(|message| message.meta.timestamp).collect()
    }
}

fn request(timestamp: i32, priority: i32) -> Meta {
    Meta { request: true, timestamp, priority, ..Meta::default() }
}

/// Also returns the bytes on their way to the second side.
fn narrow_pair(capacity: usize) -> (Side, Side, Bytes) {
    let (there, back) = (Bytes::default(), Bytes::default());
    let transport = |output: &Bytes, input: &Bytes| NarrowTransport {
        output: output.clone(),
        input: input.clone(),
        capacity,
        doorbell: LinkSocket::new(Guarded::new(Socket::new(Domain::UNIX, Type::DGRAM, None).unwrap())),
    };
    let (one, other) = (Side::new(transport(&there, &back)), Side::new(transport(&back, &there)));
    run(&one, &other);
    (one, other, there)
}

/// Real shared memory, on which this process reads large values from itself.
fn direct_pair() -> (Side, Side) {
    static WITNESS: AtomicU64 = AtomicU64::new(0x5eed);
    direct_pair_proved_by(&WITNESS)
}

/// Reads fail once the witness changes.
fn direct_pair_proved_by(witness: &AtomicU64) -> (Side, Side) {
    let witness =
        Witness { address: witness.as_ptr().expose_provenance() as u64, value: witness.load(SeqCst) };
    let remote = Remote::probe(std::process::id() as i32, witness).unwrap();
    let (segment, file) = Segment::create(segment_bytes(1)).unwrap();
    let (one, other) = Socket::pair(Domain::UNIX, Type::STREAM.nonblocking(), None).unwrap();
    let side = |socket, segment, is_creator| {
        Side::with_memory(|memory| {
            ShmTransport::new(
                Guarded::new(socket),
                segment,
                is_creator,
                Some(remote),
                &memory.pool,
                &memory.gpu,
            )
        })
    };
    let (one, other) =
        (side(one, segment, true), side(other, Segment::open(&file, segment_bytes(1)).unwrap(), false));
    run(&one, &other);
    (one, other)
}

/// The two ends of a new connection on loopback.
fn connect(number: u64, flows: usize) -> [(Vec<Guarded<Socket>>, Connection); 2] {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let prepare = |stream: TcpStream| {
        stream.set_nonblocking(true).unwrap();
        stream.set_nodelay(true).unwrap();
        Guarded::new(Socket::from(stream))
    };
    let flow = |_| {
        let dialled = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        (prepare(dialled), prepare(listener.accept().unwrap().0))
    };
    let (one, other): (Vec<_>, _) = (0..flows).map(flow).unzip();
    [one, other].map(|flows| {
        let connection = tcp::prepare(&flows, number, true, None).unwrap();
        (flows, connection)
    })
}

fn tcp_pair(flows: usize) -> [Side; 2] {
    connect(0, flows).map(|(flows, connection)| Side::new(TcpTransport::new(flows, connection, 1)))
}

/// Closes both ends, with whatever the kernel holds, and goes on over a new connection.
fn reconnect(sides: &[Side; 2], number: u64, flows: usize) {
    let received = sides.each_ref().map(|side| side.link().interrupt_before(side, number, "a test").unwrap());
    for (end, (flows, connection)) in connect(number, flows).into_iter().enumerate() {
        sides[end].link().resume(flows, None, connection, received[1 - end]).unwrap();
    }
}

/// Polls both until nothing moves.
fn run(one: &Side, other: &Side) {
    loop {
        let before = one.links.movement() + other.links.movement();
        one.poll();
        other.poll();
        if one.links.movement() + other.links.movement() == before {
            return;
        }
    }
}

#[test]
fn messages_that_share_a_fetch_each_get_their_own_bytes() {
    let (sender, receiver) = direct_pair();
    let len = |timestamp: i32| (32 << 10) + 100 * timestamp as usize;
    (0..100).for_each(|timestamp| sender.send(request(timestamp, 0), len(timestamp)));
    receiver.poll();
    assert!(receiver.timestamps().len() > 1, "one poll fetches once");
    run(&sender, &receiver);

    assert_eq!(receiver.timestamps(), Vec::from_iter(0..100));
    for (timestamp, message) in (0..).zip(receiver.received.lock().iter()) {
        assert!(message.section(1) == content(timestamp, len(timestamp)), "of message {timestamp}");
    }
    assert!(!sender.status().has_backlog);
}

#[test]
fn a_rendezvous_takes_no_memory_until_it_is_fetched() {
    let (sender, receiver) = direct_pair();
    (0..7).for_each(|timestamp| sender.send(request(timestamp, 0), 1 << 20));
    receiver.poll();
    assert!((1 << 20..2 << 20).contains(&receiver.links.context.memory.pool.used_bytes()));
    run(&sender, &receiver);
    assert_eq!(receiver.timestamps(), Vec::from_iter(0..7));
}

#[test]
fn small_messages_stay_whole_and_in_order_while_a_ring_wraps_and_fills() {
    let (sender, receiver) = direct_pair();
    let len = |timestamp: i32| timestamp as usize * 37 % 4000;
    for timestamp in 0..3000 {
        sender.send(request(timestamp, 0), len(timestamp));
        // The ring is full after some 500.
        if timestamp % 1100 < 400 {
            receiver.poll();
            sender.poll();
        }
    }
    run(&sender, &receiver);
    assert_eq!(receiver.timestamps(), Vec::from_iter(0..3000));
    for (timestamp, message) in (0..).zip(receiver.received.lock().iter()) {
        let expected = [&[1; 8][..], &content(timestamp, len(timestamp)), &[], b"body"];
        assert!([0, 1, 2, 3].map(|section| message.section(section)) == expected, "of message {timestamp}");
    }
    assert_eq!(sender.links.statistics().bytes_sent, receiver.links.statistics().bytes_received);
}

/// `lens` has the length of each message that was sent, by timestamp.
fn expect_whole_and_in_order(sender: &Side, receiver: &Side, lens: Vec<usize>) {
    let mut received = std::mem::take(&mut *receiver.received.lock());
    received.sort_by_key(|message| message.meta.precedence());
    assert!(received.is_sorted_by_key(|message| (message.meta.precedence(), message.meta.timestamp)));
    assert_eq!(received.len(), lens.len());
    for message in received {
        let expected = content(message.meta.timestamp, lens[message.meta.timestamp as usize]);
        assert!(
            [0, 1, 2, 3].map(|section| message.section(section)) == [&[1; 8][..], &expected, &[], b"body"]
        );
    }
    assert_eq!((sender.status().has_backlog, sender.links.context.queued_bytes.load(SeqCst)), (false, 0));
}

proptest! {
    #![proptest_config(crate::base::seeded_cases())]

    #[test]
    fn messages_arrive_whole_and_in_order_within_their_rank(
        capacity in prop::option::of(prop_oneof![1000..5000usize, 100_000..900_000usize]),
        sends in prop::collection::vec((prop_oneof![0..100usize, 4000..40_000usize, 250_000..800_000usize], -1..2i32, any::<[bool; 2]>()), 1..10),
    ) {
        let (sender, receiver) = capacity.map(narrow_pair).map_or_else(direct_pair, |(one, other, _)| (one, other));
        for (timestamp, &(len, priority, [is_request, polls])) in (0..).zip(&sends) {
            sender.send(Meta { request: is_request, ..request(timestamp, priority) }, len);
            if polls {
                receiver.poll();
            }
        }
        run(&sender, &receiver);
        expect_whole_and_in_order(&sender, &receiver, sends.iter().map(|send| send.0).collect());
    }

    #[test]
    fn a_broken_connection_loses_repeats_and_reorders_nothing(
        steps in prop::collection::vec((prop_oneof![3 => 0..100usize, 2 => 4000..40_000usize, 1 => 250_000..1_500_000usize], -1..2i32, any::<[bool; 4]>()), 1..16),
        flows in prop_oneof![Just(1), 2..6usize],
    ) {
        let sides = tcp_pair(flows);
        for (timestamp, &(len, priority, [is_back, polls, other_polls, breaks])) in (0..).zip(&steps) {
            // Replies need no credit.
            sides[usize::from(is_back)].send(request(timestamp, priority).reply(), len);
            sides.iter().zip([polls, other_polls]).filter(|&(_, polls)| polls).for_each(|(side, _)| side.poll());
            if breaks {
                reconnect(&sides, timestamp as u64 + 1, flows);
            }
        }
        let is_confirmed = |side: &Side| {
            side.links.ask_for_acknowledgements(side);
            side.poll();
            !side.status().has_backlog
        };
        prop_assert!(wait_until(Some(std::time::Duration::from_secs(50)), || (0..9).any(|_| sides.each_ref().map(is_confirmed) == [true; 2])));

        for (side, is_back) in sides.iter().zip([true, false]) {
            let mut expected: Vec<_> = (0..).zip(&steps).filter(|(_, step)| step.2[0] == is_back).map(|(timestamp, step)| (step.1, timestamp, step.0)).collect();
            let mut received = std::mem::take(&mut *side.received.lock());
            expected.sort();
            received.sort_by_key(|message| message.meta.priority);
            prop_assert_eq!(received.len(), expected.len());
            for (message, (_, timestamp, len)) in received.iter().zip(expected) {
                prop_assert!(message.meta.timestamp == timestamp && message.section(VALS) == content(timestamp, len));
            }
            prop_assert!(side.ends.lock().is_empty());
        }
    }

    #[test]
    fn damaged_frames_end_the_link_at_worst(flips in prop::collection::vec((any::<prop::sample::Index>(), 1..=255u8), 1..4)) {
        let (sender, receiver, bytes) = narrow_pair(1 << 20);
        (0..6).for_each(|timestamp| sender.send(request(timestamp, 0), 40));
        let len = bytes.lock().len();
        flips.into_iter().for_each(|(at, mask)| bytes.lock()[at.index(len)] ^= mask);
        run(&sender, &receiver);
        let (ends, received) = (receiver.ends.lock().len(), receiver.received.lock().len());
        prop_assert!(ends <= 1 && received <= 6);
    }
}

#[test]
fn one_turn_delivers_several_large_messages_up_to_its_limit() {
    let (sender, receiver, _) = narrow_pair(1 << 20);
    (0..5).for_each(|timestamp| sender.send(request(timestamp, 0), 150 << 10));
    receiver.poll();
    assert_eq!(receiver.timestamps(), [0, 1]);
}

#[test]
fn a_higher_priority_overtakes_a_message_that_has_begun() {
    let (narrow_sender, narrow_receiver, _) = narrow_pair(64 << 10);
    for (sender, receiver) in [(narrow_sender, narrow_receiver), direct_pair()] {
        sender.send(request(0, 0), 4 << 20);
        receiver.poll();
        sender.send(request(1, 0), 10);
        sender.send(request(2, 5), 10);
        run(&sender, &receiver);
        assert_eq!(receiver.timestamps(), [2, 0, 1]);
    }
}

#[test]
fn a_request_that_takes_all_credit_lets_a_limited_amount_of_higher_priorities_by() {
    let (sender, receiver, _) = narrow_pair(64 << 10);
    sender.send(request(0, 0), 9 << 20);
    (1..=3).for_each(|timestamp| sender.send(request(timestamp, 1), 400 << 10));
    run(&sender, &receiver);
    assert_eq!(receiver.timestamps(), [1, 2, 0]);
}

#[test]
fn unhandled_requests_hold_back_their_own_stream_and_nothing_else() {
    let (sender, receiver) = direct_pair();
    // One message is always admitted, however large.
    sender.send(request(0, 0), 20 << 20);
    sender.send(request(1, 0), 10);
    sender.send(Meta { stream: Stream { app: 1, ..Stream::default() }, ..request(2, 0) }, 10);
    sender.send(request(3, 0).reply(), 10);
    run(&sender, &receiver);
    assert_eq!(receiver.timestamps(), [3, 0, 2]);
    assert!(sender.links.whereabouts(PEER).starts_with("1 messages wait here"));

    receiver.links.count_handled(&receiver, Handled::of(&receiver.received.lock()[1]), Urgency::Now);
    run(&sender, &receiver);
    assert_eq!(receiver.timestamps(), [3, 0, 2, 1]);
}

#[test]
fn a_rendezvous_that_was_withdrawn_is_never_delivered() {
    let (sender, receiver) = direct_pair();
    sender.send(request(0, 0), 4 << 20);
    receiver.poll();
    sender.link().sender.close(sender.link().transport(), None);
    (0..20).for_each(|_| receiver.poll());
    assert_eq!((receiver.timestamps(), receiver.ends.lock().clone()), (vec![], vec![]));
}

#[test]
fn a_goodbye_lets_go_of_lent_memory_and_follows_a_half_written_fragment() {
    let (sender, receiver, _) = narrow_pair(1000);
    let owner = Arc::new(vec![0; 1 << 20]);
    let lent = Lent::owning(&sender.links.context.memory.pool, owner.clone(), |owner| {
        [&[], &owner[..], &[], &[]].into()
    })
    .unwrap();
    sender.links.send(&sender, PEER, request(0, 0), Payload::Lent(lent), Urgency::Now).unwrap();
    assert_eq!(Arc::strong_count(&owner), 2);
    sender.links.say_goodbye(&sender, Some("the cause"));
    assert_eq!(Arc::strong_count(&owner), 1);
    run(&sender, &receiver);
    assert_eq!(
        (receiver.timestamps(), receiver.ends.lock().clone()),
        (vec![], vec![End::Failed("the cause".into())])
    );
}

#[test]
fn a_thread_can_poll_again_after_a_panic() {
    let (sender, receiver) = direct_pair();
    let spin = || receiver.engine.spin(&receiver, || panic!("a panic that the test provokes"));
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(spin)).is_err());
    sender.send(request(0, 0), 10);
    run(&sender, &receiver);
    assert_eq!(receiver.timestamps(), [0]);
}

#[test]
fn a_peer_can_still_leave_after_its_link_was_lost() {
    let (_sender, receiver, bytes) = narrow_pair(1000);
    let mut encoded = Vec::new();
    Frame::More { fragment: 1 }.encode(&mut encoded);
    bytes.lock().extend(encoded);
    receiver.poll();
    receiver.links.forget(&receiver, Holder { id: PEER, incarnation: 1 });
    let ends = receiver.ends.lock();
    assert!(matches!(&ends[..], [End::Lost(_), End::Left]), "{ends:?}");
}

#[test]
fn each_kind_of_malformed_frame_ends_the_link_with_its_reason() {
    let envelope = |bytes| {
        let mut sizes = [0; 4];
        sizes[VALS] = bytes;
        Envelope { meta: request(0, 0), sizes }
    };
    let begun = Frame::Message { envelope: envelope(10), fragment: 0 };
    let rendezvous =
        |bytes, descriptor| Frame::Rendezvous { envelope: envelope(bytes), fragment: 0, descriptor };
    let in_process = Descriptor::of_message(0, [0; 4]);
    let refusal = |number, reason| Frame::Refusal { number, reason };
    let notice = |kind| Frame::Notice { notice: Notice::of_kind(kind) };
    let on_any_link = [
        (vec![Frame::Message { envelope: envelope(u64::MAX), fragment: 0 }], "exceeds PS_MAX_MESSAGE_BYTES"),
        (
            vec![Frame::Message { envelope: envelope(10), fragment: 11 }],
            "a fragment of 11 bytes fits no message",
        ),
        (vec![Frame::More { fragment: 1 }], "a fragment of 1 bytes fits no message"),
        (vec![begun; 17], "more than 16 messages are unfinished"),
        (vec![Frame::Resend { number: 0, fragment: 1 }], "rendezvous 0 has not been refused"),
        (vec![Frame::Acknowledgement { received: 0, asks: true }], "is out of place"),
        (vec![Frame::Open { features: 1 }], "is out of place"),
    ];
    let without_rendezvous =
        [rendezvous(10, in_process), Frame::Completion { number: 0 }, refusal(0, 4), notice(2)];
    for (frames, reason) in
        on_any_link.into_iter().chain(without_rendezvous.map(|frame| (vec![frame], "is out of place")))
    {
        let (sender, receiver, _) = narrow_pair(1 << 20);
        expect_end(&sender, &receiver, &frames, reason);
    }
    let within_a_host = [
        (Frame::Completion { number: 1 }, "rendezvous 1 was never requested"),
        (refusal(1, u8::MAX), "rendezvous 1 was never requested"),
        (refusal(0, 0), "0 is no reason to refuse"),
        (refusal(0, 4), "4 is no reason to refuse"),
        (rendezvous(0, in_process), "a rendezvous is empty"),
        (rendezvous(10, Descriptor::of_values(1, 0, 64)), "no tensor has the offset 64"),
        (rendezvous(10, Descriptor::of_values(2, 0, 64)), "are in no exported block"),
        (rendezvous(10, Descriptor::of_message(1, [0; 4])), "is out of place"),
        (rendezvous(10, Descriptor::of_values(3, 0, 0)), "is out of place"),
        (notice(4), "is out of place"),
    ];
    for (frame, reason) in within_a_host {
        let (sender, receiver) = direct_pair();
        receiver.send(request(0, 0), 1 << 20);
        expect_end(&sender, &receiver, &[frame], reason);
    }
}

/// Writes frames ahead of a message, and checks that the receiver ends the link before it.
fn expect_end(sender: &Side, receiver: &Side, frames: &[Frame], reason: &str) {
    frames.iter().for_each(|frame| sender.link().sender.add_frame(frame));
    sender.send(request(0, 0), 10);
    receiver.poll();
    run(sender, receiver);
    let ends = receiver.ends.lock();
    assert!(matches!(&ends[..], [End::Lost(why)] if why.contains(reason)), "{ends:?}");
    assert_eq!(receiver.timestamps(), [0; 0]);
}
