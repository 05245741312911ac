//! Gives each client a thread, so that none can hold another up.

use std::collections::VecDeque;
use std::io;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

/// One more ends the oldest, so clients that never finish cannot keep a scrape out.
const MOST_CLIENTS: usize = 64;
/// How long a client may send or take nothing.
const SILENCE_LIMIT: Duration = Duration::from_secs(10);
/// An accept that fails for want of descriptors would fail again at once.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

/// Never returns. A client's error concerns only that client, which sees its connection close.
pub fn serve(listener: &TcpListener, answer: impl Fn(&TcpStream) -> io::Result<()> + Sync) {
    let (mut clients, answer) = (VecDeque::<Weak<TcpStream>>::new(), &answer);
    thread::scope(|scope| {
        for stream in listener.incoming() {
            let Ok(stream) = stream.map(Arc::new) else {
                thread::sleep(PAUSE_AFTER_ERROR);
                continue;
            };
            clients.retain(|client| client.strong_count() > 0);
            if clients.len() >= MOST_CLIENTS
                && let Some(oldest) = clients.pop_front().and_then(|client| client.upgrade())
            {
                let _ = oldest.shutdown(Shutdown::Both);
            }
            clients.push_back(Arc::downgrade(&stream));
            let _ = thread::Builder::new().spawn_scoped(scope, move || {
                stream.set_read_timeout(Some(SILENCE_LIMIT))?;
                stream.set_write_timeout(Some(SILENCE_LIMIT))?;
                answer(&stream)
            });
        }
    });
}
