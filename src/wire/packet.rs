//! The wrapping of a control message: magic, version, length, and the message in Borsh.
//!
//! The prefix keeps this layout in every version, so that nodes which differ can name both versions.

use std::fmt;

use arrayvec::ArrayVec;
use borsh::{BorshDeserialize, BorshSerialize};

use super::Malformed;
use super::control::Credential;

const MAGIC: &[u8; 4] = b"PSrs";
pub(crate) const VERSION: u32 = 7;
const PREFIX_BYTES: usize = 12;
/// The longest message that is a nonce or a proof.
pub(crate) const SHORT_BYTES: usize = 33;

/// Room for a packet of such a message.
pub(crate) type ShortInput = ArrayVec<u8, { PREFIX_BYTES + SHORT_BYTES }>;
/// Room for any answer to one.
pub(crate) type ShortPacket = ArrayVec<u8, 512>;

pub(crate) fn encode(message: &impl BorshSerialize, out: &mut Vec<u8>) {
    let start = out.len();
    out.extend([*MAGIC, VERSION.to_le_bytes(), [0; 4]].as_flattened());
    message.serialize(out).expect("writing to a vector cannot fail");
    let bytes = out.len() - start;
    set_length(&mut out[start..], bytes);
}

/// Has the start of a packet say that it has this many bytes in all.
pub(super) fn set_length(packet: &mut [u8], bytes: usize) {
    packet[8..PREFIX_BYTES].copy_from_slice(&((bytes - PREFIX_BYTES) as u32).to_le_bytes());
}

/// Why bytes are no packet. The other end is "it".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Alien {
    /// The first bytes, padded with zeros, and how many there are.
    Stranger([u8; PREFIX_BYTES], usize),
    ZeroMq,
    Version(u32),
    Length {
        len: usize,
        limit: usize,
    },
}

impl fmt::Display for Alien {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stranger(bytes, len) => {
                write!(f, "it is not a pslite_rs node: it sent \"{}\"", bytes[..*len].escape_ascii())
            }
            Self::ZeroMq => write!(
                f,
                "it speaks ZeroMQ, as a stock ps-lite node does, and this node speaks pslite_rs's own protocol; set \
                 PS_TRANSPORT=zmq on every pslite_rs node, or for stock BytePS PS_ZMQ_WIRE=byteps"
            ),
            Self::Version(version) => write!(
                f,
                "it speaks protocol version {version} and this node speaks {VERSION}; use one release on every node"
            ),
            Self::Length { len, limit } => {
                write!(f, "it announced a control message of {len} bytes, where {limit} are allowed")
            }
        }
    }
}

impl std::error::Error for Alien {}

/// How many bytes the packet that starts with `bytes` still lacks, as far as they tell.
pub(crate) fn missing(bytes: &[u8], limit: usize) -> Result<usize, Alien> {
    let start = &bytes[..bytes.len().min(MAGIC.len())];
    if !MAGIC.starts_with(start) {
        // ZMTP's signature, which ZeroMQ sends in one piece.
        if let [0xff, _, _, _, _, _, _, _, _, 0x7f, ..] = bytes {
            return Err(Alien::ZeroMq);
        }
        let (mut shown, len) = ([0; PREFIX_BYTES], bytes.len().min(PREFIX_BYTES));
        shown[..len].copy_from_slice(&bytes[..len]);
        return Err(Alien::Stranger(shown, len));
    }
    let ([_, version, len, ..], _) = bytes.as_chunks() else { return Ok(PREFIX_BYTES - bytes.len()) };
    let (version, len) = (u32::from_le_bytes(*version), u32::from_le_bytes(*len) as usize);
    if version != VERSION {
        return Err(Alien::Version(version));
    }
    if len > limit {
        return Err(Alien::Length { len, limit });
    }
    Ok((PREFIX_BYTES + len).saturating_sub(bytes.len()))
}

/// Encodes a message that is known to be short, without allocating.
pub(crate) fn encode_short(message: &impl BorshSerialize) -> ShortPacket {
    let (mut body, mut packet) = (ShortPacket::new(), ShortPacket::new());
    message.serialize(&mut body).expect("the message is short");
    packet.extend(
        [*MAGIC, VERSION.to_le_bytes(), (body.len() as u32).to_le_bytes()].into_iter().flatten().chain(body),
    );
    packet
}

/// Decodes a packet that lacks nothing.
pub(crate) fn decode<T: BorshDeserialize>(packet: &[u8]) -> Result<T, Malformed> {
    borsh::from_slice(&packet[PREFIX_BYTES..])
        .map_err(|cause| Malformed(format!("it sent a malformed control message: {cause}")))
}

/// Decodes a packet that lacks nothing. Unlike [`decode`], it allocates nothing for one that is malformed.
pub(crate) fn decode_credential(packet: &[u8]) -> Option<Credential> {
    match &packet[PREFIX_BYTES..] {
        [0, nonce @ ..] => nonce.try_into().ok().map(Credential::Knock),
        [1, proof @ ..] => proof.try_into().ok().map(Credential::Proof),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::wire::control::{Answer, Greeting, ToMember, ToScheduler, refusal};

    proptest! {
        #![proptest_config(crate::base::seeded_cases())]

        #[test]
        fn a_packet_never_asks_for_the_bytes_after_it(cause: String) {
            let message = ToScheduler::Failed { cause };
            let mut bytes = Vec::new();
            encode(&message, &mut bytes);
            for cut in 0..bytes.len() {
                prop_assert!((1..=bytes.len() - cut).contains(&missing(&bytes[..cut], 4096).unwrap()));
            }
            prop_assert_eq!(missing(&bytes, 4096), Ok(0));
            prop_assert_eq!(decode(&bytes), Ok(message));
        }

        #[test]
        fn what_decodes_encodes_to_the_same_bytes(body in prop::collection::vec(0..4u8, 0..24)) {
            fn check<T: BorshSerialize + BorshDeserialize>(body: &[u8]) -> bool {
                let packet = [&[0; PREFIX_BYTES], body].concat();
                decode::<T>(&packet).ok().is_none_or(|message| borsh::to_vec(&message).unwrap() == body)
            }
            prop_assert!(check::<Greeting>(&body) && check::<Answer>(&body) && check::<ToScheduler>(&body) && check::<ToMember>(&body));
        }
    }

    #[test]
    fn strangers_versions_and_sizes_are_named() {
        let refusal = |bytes: &[u8]| missing(bytes, 100).unwrap_err().to_string();
        assert!(refusal(b"GET /\r\n").contains(r#"not a pslite_rs node: it sent "GET /\r\n""#));
        assert!(refusal(b"PSrs\x08\0\0\0\0\0\0\0").contains("version 8 and this node speaks 7"));
        assert!(refusal(b"PSrs\x07\0\0\0\xff\xff\xff\xff").contains("4294967295 bytes"));
        assert!(refusal(b"\xff\0\0\0\0\0\0\0\x01\x7f").contains("stock ps-lite"));
    }

    #[test]
    fn a_credential_is_a_greeting_too() {
        let pairs = [
            (Credential::Knock([1; 16]), Greeting::Knock([1; 16])),
            (Credential::Proof([2; 32]), Greeting::Proof([2; 32])),
        ];
        for (credential, greeting) in pairs {
            let mut bytes = Vec::new();
            encode(&greeting, &mut bytes);
            assert_eq!(decode_credential(&bytes), Some(credential));
        }
        assert_eq!(decode(&encode_short(&refusal("no"))), Ok(Answer::Refused { reason: "no".into() }));
    }
}
