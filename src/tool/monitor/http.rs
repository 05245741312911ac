//! As much of HTTP/1.1 as a scrape needs: one request without a body on each connection.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

const MOST_HEAD_BYTES: u64 = 16 << 10;

/// Reads a request, and answers it.
pub fn answer(mut stream: &TcpStream, metrics: impl FnOnce() -> Arc<str>) -> io::Result<()> {
    let line = request_line(stream)?.unwrap_or_default();
    let (status, body) = match line.split(' ').collect::<Vec<_>>()[..] {
        ["GET" | "HEAD", target, "HTTP/1.0" | "HTTP/1.1"] => match target.split('?').next() {
            Some("/metrics") => ("200 OK", metrics()),
            _ => ("404 Not Found", "The metrics are at /metrics.\n".into()),
        },
        [_, _, "HTTP/1.0" | "HTTP/1.1"] => ("405 Method Not Allowed", "Use GET.\n".into()),
        _ => ("400 Bad Request", "This is no request of HTTP/1.1.\n".into()),
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\nContent-Length: {}\r\n\
         Allow: GET, HEAD\r\nConnection: close\r\n\r\n",
        body.len()
    );
    stream.write_all(head.as_bytes())?;
    if line.starts_with("HEAD ") { Ok(()) } else { stream.write_all(body.as_bytes()) }
}

/// The first line of a request, or `None` if its head is cut short or too long. The whole head is read, since closing a
/// connection with unread bytes resets it, and the client may then lose the answer.
fn request_line(stream: &TcpStream) -> io::Result<Option<String>> {
    let mut first = None;
    for line in BufReader::new(stream.take(MOST_HEAD_BYTES)).split(b'\n') {
        match line?.trim_ascii_end() {
            [] => return Ok(first),
            line => _ = first.get_or_insert_with(|| String::from_utf8_lossy(line).into_owned()),
        }
    }
    Ok(None)
}
