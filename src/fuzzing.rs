//! What the targets in `fuzz/` run. Each takes any bytes, and panics only for a fault of the library.

use std::fmt::Debug;

use borsh::{BorshDeserialize, BorshSerialize};

use crate::base::config::table::ALL;
use crate::base::config::{Config, ZmqWire};
use crate::wire::control::{Answer, ControlMessage, Credential, Greeting, ToScheduler};
use crate::wire::frame::Frame;
use crate::wire::packet;

// Apart from the rest of `zmq`, so that libzmq need not be compiled.
#[allow(dead_code, reason = "the rest of `zmq` uses more of it")]
#[path = "zmq/codec/mod.rs"]
mod codec;

pub use crate::van::fuzzing::{link, ring};

/// A frame needs all of its bytes and no others, and encodes to one that is the same.
pub fn frame(bytes: &[u8]) {
    let Ok(Some((frame, len))) = Frame::decode(bytes) else { return };
    assert_eq!(Frame::decode(&bytes[..len - 1]), Ok(None));
    assert_eq!(Frame::decode(&bytes[..len]), Ok(Some((frame.clone(), len))));
    let mut encoded = Vec::new();
    frame.encode(&mut encoded);
    let (again, len) = Frame::decode(&encoded).unwrap().unwrap();
    assert_eq!(len, encoded.len());
    // A cause that is not UTF-8 grows when it is mended, and may then be cut.
    assert!(again == frame || matches!(frame, Frame::Goodbye { failure: Some(_) }), "{again:?}");
}

/// The bytes are tried as a packet, and as the message in one.
pub fn control(bytes: &[u8]) {
    fn check<T: BorshSerialize + BorshDeserialize + Debug>(whole: &[u8]) -> Option<T> {
        let message = packet::decode::<T>(whole).ok()?;
        let mut encoded = Vec::new();
        packet::encode(&message, &mut encoded);
        assert_eq!(encoded, whole, "{message:?}");
        Some(message)
    }

    match packet::missing(bytes, 1000) {
        Ok(missing) => assert!(missing <= 1000),
        Err(alien) => assert!(alien.to_string().is_ascii()),
    }
    let whole =
        [b"PSrs", &packet::VERSION.to_le_bytes()[..], &(bytes.len() as u32).to_le_bytes(), bytes].concat();
    assert_eq!(packet::missing(&whole, bytes.len()), Ok(0));
    check::<Answer>(&whole);
    check::<ControlMessage<ToScheduler>>(&whole);
    check::<codec::Extension>(&whole);
    let credential = match check(&whole) {
        Some(Greeting::Knock(nonce)) => Some(Credential::Knock(nonce)),
        Some(Greeting::Proof(proof)) => Some(Credential::Proof(proof)),
        _ => None,
    };
    assert_eq!(packet::decode_credential(&whole), credential);
}

/// Whatever one of ps-lite's encodings accepts, it can say again.
pub fn zmq(bytes: &[u8]) {
    for wire in ZmqWire::ALL {
        let Ok((header, body)) = codec::decode(wire, bytes) else { continue };
        let encoded = codec::encode(wire, &header, &body);
        let (again, same_body) = codec::decode(wire, &encoded).unwrap();
        assert_eq!((&again.types, &again.extension, &same_body), (&header.types, &header.extension, &body));
        // The first encoding may cut a host or fill in a default. The second changes nothing.
        assert_eq!(codec::encode(wire, &again, &body), encoded);
    }
}

/// Each line changes one setting of a good job: its first byte says which, and the rest is the value.
pub fn settings(bytes: &[u8]) {
    let Some((&role, lines)) = bytes.split_first() else { return };
    let good = [
        ("DMLC_ROLE", ["worker", "server", "scheduler"][usize::from(role) % 3]),
        ("DMLC_NUM_WORKER", "2"),
        ("DMLC_NUM_SERVER", "2"),
        ("DMLC_PS_ROOT_URI", "127.0.0.1"),
        ("DMLC_PS_ROOT_PORT", "9000"),
    ];
    let changes = lines.split(|&byte| byte == b'\n').filter_map(<[u8]>::split_first);
    let changes = changes
        .map(|(&which, value)| (ALL[usize::from(which) % ALL.len()].name, String::from_utf8_lossy(value)));
    let said =
        match Config::from_pairs(good.map(|(name, value)| (name, value.into())).into_iter().chain(changes)) {
            Ok(config) => {
                assert!(config.num_workers > 0 && config.group_size > 0 && config.max_message_bytes > 0);
                assert!(config.rank.is_none_or(|rank| rank < config.most_ranks()));
                assert!(config.peer_timeout.is_none_or(|timeout| timeout.as_millis() > 0));
                config.warnings.join("\n")
            }
            Err(error) => error.to_string(),
        };
    assert!(!said.contains(|character: char| character.is_control() && character != '\n'), "{said:?}");
}
