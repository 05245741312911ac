//! A peer that does whatever the fuzzer's bytes say, at the other end of real transports.

use std::io::{IoSlice, IoSliceMut};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use socket2::{Domain, Socket, Type};

use super::link_table::LinkTable;
use super::progress::ProgressEngine;
use crate::backend::peers::PeerTable;
use crate::backend::{Handled, Sink, Urgency};
use crate::base::id::NodeId;
use crate::base::sync::Mutex;
use crate::base::sys::Guarded;
use crate::memory::Segment;
use crate::message::{Message, NodeMemory, OutputBuffer, Payload};
use crate::transport::shm::{IN_PROCESS, READS_PROCESS, Remote, ShmTransport};
use crate::transport::tcp::TcpTransport;
use crate::transport::{Break, End, Transport, tcp};
use crate::wire::control::{Holder, Witness};
use crate::wire::frame::{Descriptor, Envelope, Frame, Meta, SECTIONS};

const PEER: NodeId = NodeId::SCHEDULER;
/// A job of this size has the shortest queues, which are quick to make and to fill.
const PEERS: u32 = 128;
const MAX_MESSAGE_BYTES: u64 = 1 << 20;
const HEADER_BYTES: usize = 4096;
const RING_BYTES: usize = 4096;
static FILLER: [u8; 1 << 16] = [7; 1 << 16];

/// The fuzzer's bytes, and then zeros.
struct Script<'a>(&'a [u8]);

impl<'a> Script<'a> {
    fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    fn size(&mut self) -> usize {
        u16::from_le_bytes([self.byte(), self.byte()]).into()
    }

    fn bytes(&mut self) -> &'a [u8] {
        let len = usize::from(self.byte()).min(self.0.len());
        self.0.split_off(..len).unwrap()
    }

    /// Zeros but for a few bytes, so that most sizes are small and most frames get past the decoder.
    fn frame(&mut self) -> Vec<u8> {
        let mut bytes = vec![0; 256];
        bytes[0] = self.byte() % 13;
        for _ in 0..self.byte() % 8 {
            bytes[1 + usize::from(self.byte() % 160)] = self.byte();
        }
        bytes.truncate(Frame::decode(&bytes).ok().flatten().map_or(0, |(_, len)| len));
        bytes
    }
}

fn encoded(frame: Frame) -> Vec<u8> {
    let mut bytes = Vec::new();
    frame.encode(&mut bytes);
    bytes
}

/// Also returns a third mapping of their segment.
fn shm_pair(ring_bytes: usize, remote: Option<Remote>) -> ([ShmTransport; 2], Segment) {
    let (segment, file) = Segment::create(HEADER_BYTES + 2 * ring_bytes).unwrap();
    let (one, other) = Socket::pair(Domain::UNIX, Type::STREAM.nonblocking(), None).unwrap();
    let memory = NodeMemory::new();
    let end = |socket, is_creator| {
        let own = Segment::open(&file, segment.as_raw().len()).unwrap();
        ShmTransport::new(Guarded::new(socket), own, is_creator, remote, &memory.pool, &memory.gpu)
    };
    ([end(one, true), end(other, false)], segment)
}

fn tcp_pair(flows: u8) -> [TcpTransport; 2] {
    static LISTENER: LazyLock<TcpListener> = LazyLock::new(|| TcpListener::bind("127.0.0.1:0").unwrap());
    let prepare = |stream: TcpStream| {
        let socket = Socket::from(stream);
        socket.set_nonblocking(true).unwrap();
        socket.set_tcp_nodelay(true).unwrap();
        // Thousands close each second, and would use up the host's ports in TIME_WAIT.
        socket.set_linger(Some(Duration::ZERO)).unwrap();
        Guarded::new(socket)
    };
    let flow = |_| {
        let dialled = TcpStream::connect(LISTENER.local_addr().unwrap()).unwrap();
        (prepare(dialled), prepare(LISTENER.accept().unwrap().0))
    };
    let (one, other): (Vec<_>, _) = (0..flows).map(flow).unzip();
    [one, other].map(|flows| {
        let connection = tcp::prepare(&flows, 0, true, None).unwrap();
        TcpTransport::new(flows, connection, 1)
    })
}

/// This process, as a peer whose memory can be read.
fn own_memory() -> Remote {
    static WITNESS: u64 = 0x5eed;
    let witness = Witness { address: (&raw const WITNESS).expose_provenance() as u64, value: WITNESS };
    Remote::probe(std::process::id() as i32, witness).unwrap()
}

#[derive(Default)]
struct Witnessed {
    messages: Mutex<Vec<Message>>,
    has_ended: AtomicBool,
}

impl Sink for Witnessed {
    type Spent = ();

    fn output_buffer(&self, _: NodeId, _: &Envelope) -> Option<OutputBuffer> {
        None
    }

    fn deliver(&self, message: Message) -> Option<()> {
        assert!(!self.has_ended.load(Relaxed), "a message follows the end");
        let bytes: usize = (0..SECTIONS).map(|section| message.section(section).len()).sum();
        assert!(bytes == message.total() && bytes as u64 <= MAX_MESSAGE_BYTES);
        self.messages.lock().push(message);
        None
    }

    fn link_ended(&self, _: Holder, _: End) {
        assert!(!self.has_ended.swap(true, Relaxed), "it ends twice");
    }

    fn link_broke(&self, _: Holder, _: Break) {}

    fn needs_link(&self, _: NodeId) {}
}

fn converse(mut script: Script<'_>, [own, peer]: [impl Transport + 'static; 2]) {
    let links = Arc::new(
        LinkTable::new(NodeMemory::new(), Arc::new(PeerTable::new(PEERS)), PEERS, MAX_MESSAGE_BYTES).unwrap(),
    );
    let (engine, sink) = (ProgressEngine::new(links.clone()), Witnessed::default());
    links.attach(Holder { id: PEER, incarnation: 1 }, Box::new(own)).unwrap();
    let write = |bytes: &[u8]| drop(peer.write(&[IoSlice::new(bytes)]));
    let poll = || _ = engine.spin(&sink, || true);
    if let greeting @ 1.. = script.byte() {
        write(&encoded(Frame::Open { features: u32::from(greeting) & READS_PROCESS }));
    }
    while !script.0.is_empty() && !sink.has_ended.load(Relaxed) {
        match script.byte() % 10 {
            0..3 => write(&script.frame()),
            3 => write(script.bytes()),
            4 => write(&FILLER[..script.size()]),
            5 => poll(),
            6 => drop(peer.read(&mut [IoSliceMut::new(&mut vec![0; script.size()])])),
            7 => sink.messages.lock().drain(..).filter(|message| message.meta.request).for_each(|request| {
                links.count_handled(&sink, Handled::of(&request), Urgency::Now);
            }),
            8 => {
                let kind = script.byte();
                let meta = Meta { request: kind & 1 != 0, priority: (kind >> 1).into(), ..Meta::default() };
                let payload = Payload::Borrowed([&[][..], &FILLER[..script.size()], &[], &[]].into());
                links.send(&sink, PEER, meta, payload, Urgency::Now).unwrap();
            }
            _ => {
                // The fuzzer could never guess an address that can be read.
                let sizes = [(); SECTIONS].map(|()| script.size() as u64);
                let envelope =
                    Envelope { meta: Meta { priority: script.byte().into(), ..Meta::default() }, sizes };
                let addresses = [FILLER.as_ptr().expose_provenance() as u64; SECTIONS];
                let descriptor = Descriptor::of_message(IN_PROCESS, addresses);
                write(&encoded(Frame::Rendezvous { envelope, fragment: 0, descriptor }));
            }
        }
    }
    (0..4).for_each(|_| poll());
    links.say_goodbye(&sink, None);
    poll();
}

/// A link gets frames and bytes while it has messages of its own under way.
pub fn link(bytes: &[u8]) {
    let mut script = Script(bytes);
    match script.byte() % 4 {
        flows @ (1 | 2) => converse(script, tcp_pair(flows)),
        way => converse(script, shm_pair(16 * RING_BYTES, (way == 0).then(own_memory)).0),
    }
}

/// The peer writes anything anywhere in the segment. Whatever is then read or written lies in the right ring.
pub fn ring(bytes: &[u8]) {
    const INCOMING: u8 = 1;
    let mut script = Script(bytes);
    let ([own, _peer], segment) = shm_pair(RING_BYTES, None);
    // SAFETY: the mapping outlives each use, and nothing else touches the segment during one.
    let shared = || unsafe { segment.as_raw().as_mut() };
    let incoming = HEADER_BYTES..HEADER_BYTES + RING_BYTES;
    shared()[incoming.clone()].fill(INCOMING);
    while !script.0.is_empty() {
        match script.byte() % 5 {
            0 => {
                // Each word of the headers has a pair of cache lines.
                let (at, bytes) = (usize::from(script.byte() % 16) * 128, script.bytes());
                shared()[at..][..bytes.len()].copy_from_slice(bytes);
            }
            1 => {
                let (at, byte) = (script.size() % RING_BYTES, script.byte());
                shared()[incoming.start + at] = byte << 1 | INCOMING;
            }
            2 => {
                let mut buffers = [vec![0; script.size()], vec![0; script.size()]];
                let read =
                    own.read(&mut buffers.each_mut().map(|buffer| IoSliceMut::new(buffer))).unwrap_or(0);
                let all = buffers.concat();
                assert!(read <= RING_BYTES && all[..read].iter().all(|byte| byte & INCOMING != 0));
                assert!(all[read..] == vec![0; all.len() - read]);
            }
            3 => {
                let before = shared()[incoming.clone()].to_vec();
                let buffers = [vec![2; script.size()], vec![4; script.size()]];
                let written = own.write(&buffers.each_ref().map(|buffer| IoSlice::new(buffer))).unwrap_or(0);
                assert!(written <= RING_BYTES && shared()[incoming.clone()] == before);
            }
            _ => {
                own.arm();
                std::hint::black_box((own.has_input(), own.has_room()));
            }
        }
    }
}
