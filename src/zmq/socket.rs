//! libzmq behind types that own their objects. No call on a socket blocks.

use std::ffi::{CStr, CString, c_int, c_void};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, IntoRawFd, OwnedFd};
use std::ptr::{NonNull, null};
use std::sync::Arc;
use std::time::Duration;

use nix::sys::prctl;
use zmq_sys as sys;

use crate::base::sys::{Birth, copy_raw};
use crate::message::Lent;

fn last_error() -> io::Error {
    // SAFETY: both only read, and the text is static.
    let (code, text) = unsafe { (sys::zmq_errno(), CStr::from_ptr(sys::zmq_strerror(sys::zmq_errno()))) };
    match code {
        libc::EMFILE => {
            io::Error::other("too many open files; ZeroMQ takes about 5 for each peer, so raise `ulimit -n`")
        }
        _ if code >= sys::ZMQ_HAUSNUMERO as c_int => io::Error::other(text.to_string_lossy()),
        _ => io::Error::from_raw_os_error(code),
    }
}

/// Makes a call again if a signal has interrupted it.
fn check(mut call: impl FnMut() -> c_int) -> io::Result<()> {
    while call() < 0 {
        let error = last_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
    Ok(())
}

/// libzmq's threads. Dropping it waits while closed sockets linger.
pub(super) struct Context {
    raw: NonNull<c_void>,
    birth: Birth,
}

// SAFETY: libzmq's contexts are thread-safe.
unsafe impl Send for Context {}
// SAFETY: every call on a context may be made from several threads at once.
unsafe impl Sync for Context {}

impl Context {
    pub fn new(sockets: usize) -> io::Result<Arc<Self>> {
        // SAFETY: it takes nothing.
        let raw = NonNull::new(unsafe { sys::zmq_ctx_new() }).ok_or_else(last_error)?;
        let (context, sockets) = (Self { raw, birth: Birth::now() }, sockets.min(65_535) as c_int);
        // SAFETY: the context exists.
        check(|| unsafe { sys::zmq_ctx_set(raw.as_ptr(), sys::ZMQ_MAX_SOCKETS as c_int, sockets) })?;
        let context = Arc::new(context);
        // libzmq starts its threads with the first socket. They inherit the caller's name, and need one by which a node
        // can tell them from the program's.
        let own_name = prctl::get_name()?;
        prctl::set_name(c"ps-libzmq")?;
        let first = Socket::new(&context, Kind::Dealer);
        prctl::set_name(&own_name)?;
        first.map(|_| context)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if !self.birth.is_inherited() {
            // SAFETY: every socket keeps the context, so all are closed.
            let _ = check(|| unsafe { sys::zmq_ctx_term(self.raw.as_ptr()) });
        }
    }
}

/// One part of a message. zmq.h aligns it like a pointer, and the bindings forget to.
#[repr(C, align(8))]
pub(super) struct Frame(sys::zmq_msg_t);

impl Frame {
    fn made_by(init: impl FnOnce(*mut sys::zmq_msg_t) -> c_int) -> io::Result<Self> {
        let mut frame = std::mem::ManuallyDrop::new(Self(sys::zmq_msg_t { __: [0; 64] }));
        if init(&mut frame.0) == 0 {
            Ok(std::mem::ManuallyDrop::into_inner(frame))
        } else {
            Err(last_error())
        }
    }

    pub fn copy_of(bytes: &[u8]) -> io::Result<Self> {
        // SAFETY: the frame is writable, and then has room for the bytes.
        unsafe {
            let mut frame = Self::made_by(|raw| sys::zmq_msg_init_size(raw, bytes.len()))?;
            copy_raw(bytes.as_ptr(), sys::zmq_msg_data(&mut frame.0).cast(), bytes.len());
            Ok(frame)
        }
    }

    /// One section of a message in host memory, without a copy. libzmq lets go of the message on a thread of its own.
    pub fn lending(message: &Arc<SharedMessage>, section: usize) -> io::Result<Self> {
        unsafe extern "C" fn release(_: *mut c_void, message: *mut c_void) {
            // SAFETY: it is the count that was given to libzmq below, which calls this once.
            drop(unsafe { Arc::from_raw(message.cast::<SharedMessage>()) });
        }
        let bytes = message.lent.content().host[section];
        let (data, count) =
            (bytes.as_ptr().cast_mut().cast(), Arc::into_raw(message.clone()).cast_mut().cast());
        // SAFETY: libzmq only reads the bytes, which the count keeps valid. If it fails, it has not taken the count.
        unsafe {
            let frame =
                Self::made_by(|raw| sys::zmq_msg_init_data(raw, data, bytes.len(), Some(release), count));
            if frame.is_err() {
                release(data, count);
            }
            frame
        }
    }

    pub fn bytes(&self) -> &[u8] {
        let raw = (&raw const self.0).cast_mut();
        // SAFETY: both calls only read the frame, which has that many bytes for as long as it is borrowed.
        unsafe {
            let data = NonNull::new(sys::zmq_msg_data(raw).cast()).unwrap_or(NonNull::dangling());
            NonNull::slice_from_raw_parts(data, sys::zmq_msg_size(raw)).as_ref()
        }
    }

    fn has_more(&self) -> bool {
        // SAFETY: it only reads the frame.
        unsafe { sys::zmq_msg_more(&self.0) != 0 }
    }
}

impl Drop for Frame {
    fn drop(&mut self) {
        // SAFETY: the frame was initialised.
        unsafe { sys::zmq_msg_close(&mut self.0) };
    }
}

/// Memory that the frames of one message share.
pub(super) struct SharedMessage {
    pub lent: Lent,
    /// Its owner can count the messages that libzmq still has.
    pub _counter: Arc<()>,
}

// SAFETY: a shared message is only read.
unsafe impl Sync for SharedMessage {}

#[derive(Clone, Copy)]
#[repr(u32)]
pub(super) enum Kind {
    Router = sys::ZMQ_ROUTER,
    Dealer = sys::ZMQ_DEALER,
    Pair = sys::ZMQ_PAIR,
}

/// Its queues have no limit, so sending never waits.
pub(super) struct Socket {
    raw: NonNull<c_void>,
    signal: c_int,
    context: Arc<Context>,
}

// SAFETY: a socket may change threads across a memory barrier, which any safe handing over has.
unsafe impl Send for Socket {}

impl Socket {
    pub fn new(context: &Arc<Context>, kind: Kind) -> io::Result<Self> {
        crate::base::sys::reserve_standard_descriptors();
        // SAFETY: the context exists, and is kept.
        let raw = NonNull::new(unsafe { sys::zmq_socket(context.raw.as_ptr(), kind as c_int) });
        let mut socket = Self { raw: raw.ok_or_else(last_error)?, signal: -1, context: context.clone() };
        socket.signal = socket.number(sys::ZMQ_FD)?;
        for option in [sys::ZMQ_LINGER, sys::ZMQ_SNDHWM, sys::ZMQ_RCVHWM] {
            socket.set_number(option, 0)?;
        }
        Ok(socket)
    }

    fn number(&mut self, option: u32) -> io::Result<c_int> {
        let (mut value, mut len): (c_int, _) = (0, size_of::<c_int>());
        // SAFETY: the output is as long as is said.
        check(|| unsafe {
            sys::zmq_getsockopt(self.raw.as_ptr(), option as c_int, (&raw mut value).cast(), &mut len)
        })?;
        Ok(value)
    }

    fn set(&mut self, option: u32, value: &[u8]) -> io::Result<()> {
        // SAFETY: the value is as long as is said, and is copied.
        check(|| unsafe {
            sys::zmq_setsockopt(self.raw.as_ptr(), option as c_int, value.as_ptr().cast(), value.len())
        })
    }

    fn set_number(&mut self, option: u32, value: c_int) -> io::Result<()> {
        self.set(option, &value.to_ne_bytes())
    }

    /// For how long it goes on sending once it is dropped.
    pub fn linger(&mut self, limit: Duration) {
        // It fails only for a value out of range.
        let _ = self.set_number(sys::ZMQ_LINGER, limit.as_millis() as c_int);
    }

    /// Listens at an endpoint, or on a TCP socket that listens already. A new connection takes over from an old one
    /// of the same identity, as a replacement must.
    pub fn bind(&mut self, endpoint: &str, listener: Option<OwnedFd>) -> io::Result<()> {
        let endpoint = CString::new(endpoint)?;
        self.set_number(sys::ZMQ_ROUTER_HANDOVER, 1)?;
        self.set_number(sys::ZMQ_USE_FD, listener.map_or(-1, IntoRawFd::into_raw_fd))?;
        // SAFETY: the endpoint is a C string.
        check(|| unsafe { sys::zmq_bind(self.raw.as_ptr(), endpoint.as_ptr()) })
    }

    pub fn set_identity(&mut self, identity: &str) -> io::Result<()> {
        self.set(sys::ZMQ_ROUTING_ID, identity.as_bytes())
    }

    /// libzmq makes the connection in the background, and again whenever it ends.
    pub fn connect(&mut self, endpoint: &str) -> io::Result<()> {
        // Only for an address. With it, a name would resolve to one at which no stock node listens.
        self.set_number(sys::ZMQ_IPV6, endpoint.contains('[').into())?;
        let endpoint = CString::new(endpoint)?;
        // SAFETY: the endpoint is a C string.
        check(|| unsafe { sys::zmq_connect(self.raw.as_ptr(), endpoint.as_ptr()) })
    }

    /// A socket on which libzmq says when a handshake has succeeded and when a connection has ended. Drop it after
    /// this one, since libzmq's thread would wait for a reader.
    pub fn monitor(&mut self) -> io::Result<Self> {
        let endpoint = format!("inproc://{:016x}", crate::base::sys::random()?);
        let (name, mut monitor) = (CString::new(&*endpoint)?, Self::new(&self.context, Kind::Pair)?);
        let events = (sys::ZMQ_EVENT_HANDSHAKE_SUCCEEDED | sys::ZMQ_EVENT_DISCONNECTED) as c_int;
        // SAFETY: the name is a C string.
        check(|| unsafe { sys::zmq_socket_monitor(self.raw.as_ptr(), name.as_ptr(), events) })?;
        monitor.connect(&endpoint)?;
        Ok(monitor)
    }

    /// On a monitor: whether the next event is a handshake, and not an end.
    pub fn next_event(&mut self) -> Option<bool> {
        let mut frames = Vec::new();
        self.receive(&mut frames);
        Some(frames.first()?.bytes().starts_with(&(sys::ZMQ_EVENT_HANDSHAKE_SUCCEEDED as u16).to_ne_bytes()))
    }

    /// Empties the frames. It fails if libzmq has given the peer up for breaking its protocol.
    pub fn send(&mut self, frames: &mut [Frame]) -> io::Result<()> {
        let count = frames.len();
        frames.iter_mut().zip(1..).try_for_each(|(frame, number)| {
            let flags = sys::ZMQ_DONTWAIT | if number < count { sys::ZMQ_SNDMORE } else { 0 };
            // SAFETY: the frame is initialised, and stays so.
            check(|| unsafe { sys::zmq_msg_send(&mut frame.0, self.raw.as_ptr(), flags as c_int) })
        })
    }

    /// Replaces `frames` with those of the next message, and returns whether there was one.
    pub fn receive(&mut self, frames: &mut Vec<Frame>) -> bool {
        frames.clear();
        while frames.last().is_none_or(Frame::has_more) {
            // SAFETY: the frame is writable.
            let mut frame = Frame::made_by(|raw| unsafe { sys::zmq_msg_init(raw) }).expect("it cannot fail");
            let flags = sys::ZMQ_DONTWAIT as c_int;
            // SAFETY: the frame is initialised. A message is there whole or not at all.
            if check(|| unsafe { sys::zmq_msg_recv(&mut frame.0, self.raw.as_ptr(), flags) }).is_err() {
                return false;
            }
            frames.push(frame);
        }
        true
    }

    pub fn has_input(&mut self) -> bool {
        self.number(sys::ZMQ_EVENTS).is_ok_and(|events| events & sys::ZMQ_POLLIN as c_int != 0)
    }
}

/// Becomes readable when something changes after `receive` or `has_input` has found nothing. Any call may silence it.
impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: libzmq keeps it open until the socket is closed.
        unsafe { BorrowedFd::borrow_raw(self.signal) }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if !self.context.birth.is_inherited() {
            // SAFETY: the socket is not used again.
            unsafe {
                sys::zmq_socket_monitor(self.raw.as_ptr(), null(), 0);
                sys::zmq_close(self.raw.as_ptr());
            }
        }
    }
}
