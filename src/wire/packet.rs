//! The wrapping of a control message: magic, version, length, and the message in Borsh.
//!
//! The prefix keeps this layout in every version, so that nodes which differ can name both versions.

use borsh::{BorshDeserialize, BorshSerialize};

use super::Malformed;

const MAGIC: &[u8; 4] = b"PSrs";
pub(crate) const VERSION: u32 = 1;
const PREFIX_BYTES: usize = 12;

pub(crate) fn encode(message: &impl BorshSerialize, out: &mut Vec<u8>) {
    let start = out.len();
    out.extend([*MAGIC, VERSION.to_le_bytes(), [0; 4]].as_flattened());
    message.serialize(out).expect("writing to a vector cannot fail");
    let len = (out.len() - start - PREFIX_BYTES) as u32;
    out[start + 8..start + PREFIX_BYTES].copy_from_slice(&len.to_le_bytes());
}

/// How many bytes the packet that starts with `bytes` still lacks, as far as they tell.
pub(crate) fn missing(bytes: &[u8], limit: usize) -> Result<usize, Malformed> {
    let start = &bytes[..bytes.len().min(MAGIC.len())];
    if !MAGIC.starts_with(start) {
        return Err(Malformed(format!("it is not a pslite_rs node: it sent \"{}\"", bytes.escape_ascii())));
    }
    let ([_, version, len, ..], _) = bytes.as_chunks() else { return Ok(PREFIX_BYTES - bytes.len()) };
    let (version, len) = (u32::from_le_bytes(*version), u32::from_le_bytes(*len) as usize);
    if version != VERSION {
        return Err(Malformed(format!(
            "it speaks protocol version {version} and this node speaks {VERSION}; use one release on every node"
        )));
    }
    if len > limit {
        return Err(Malformed(format!(
            "it announced a control message of {len} bytes, where {limit} are allowed"
        )));
    }
    Ok((PREFIX_BYTES + len).saturating_sub(bytes.len()))
}

/// Decodes a packet that lacks nothing.
pub(crate) fn decode<T: BorshDeserialize>(packet: &[u8]) -> Result<T, Malformed> {
    borsh::from_slice(&packet[PREFIX_BYTES..])
        .map_err(|cause| Malformed(format!("it sent a malformed control message: {cause}")))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::wire::control::{Greeting, ToMember, ToScheduler};

    proptest! {
        #![proptest_config(crate::seeded_cases())]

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
            prop_assert!(check::<Greeting>(&body) && check::<ToScheduler>(&body) && check::<ToMember>(&body));
        }
    }

    #[test]
    fn strangers_versions_and_sizes_are_named() {
        let refusal = |bytes: &[u8]| missing(bytes, 100).unwrap_err().0;
        assert!(refusal(b"GET /\r\n").contains(r#"not a pslite_rs node: it sent "GET /\r\n""#));
        assert!(refusal(b"PSrs\x07\0\0\0\0\0\0\0").contains("version 7 and this node speaks 1"));
        assert!(refusal(b"PSrs\x01\0\0\0\xff\xff\xff\xff").contains("4294967295 bytes"));
    }
}
