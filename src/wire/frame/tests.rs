use proptest::prelude::*;

use super::*;

fn envelopes() -> impl Strategy<Value = Envelope> {
    (any::<([i32; 5], [bool; 6], [u8; 3], u64, [u64; 4])>(), 0..4u8).prop_map(|(fields, arrays)| {
        let ([app, customer, timestamp, head, priority], flags, types, room, sizes) = fields;
        let ([request, push, pull, command, fence, error], stream) =
            (flags, Stream { app, customer, instance: types[0] ^ arrays });
        let meta = Meta {
            stream,
            timestamp,
            head,
            priority,
            request,
            push,
            pull,
            command,
            fence,
            error,
            arrays,
            types,
            bound_for: (types[1], types[2] as i8),
            room,
            incarnation: 0,
        };
        Envelope { meta, sizes }
    })
}

fn frames() -> impl Strategy<Value = Frame> {
    prop_oneof![
        any::<bool>().prop_map(|fetches| Frame::Open { fetches }),
        (envelopes(), any::<u32>()).prop_map(|(envelope, piece)| Frame::Message { envelope, piece }),
        any::<u32>().prop_map(|piece| Frame::More { piece }),
        (envelopes(), any::<[u64; 4]>())
            .prop_map(|(envelope, addresses)| Frame::Loan { envelope, addresses }),
        any::<u64>().prop_map(|loan| Frame::Fetched { loan }),
        any::<(i32, i32, u8, u64)>().prop_map(|(app, customer, instance, refund)| Frame::Credit {
            stream: Stream { app, customer, instance },
            refund
        }),
        (envelopes(), any::<(u32, u64, u32, u8)>()).prop_map(|(envelope, (piece, address, key, lane))| {
            Frame::Offer { envelope, piece, way: Way::Rdma(Grant { address, key, lane }) }
        }),
        (envelopes(), any::<(u32, u64, u64)>()).prop_map(|(envelope, (piece, block, address))| {
            Frame::Offer { envelope, piece, way: Way::Ipc { block, address } }
        }),
        any::<([u64; 3], [u8; 64])>().prop_map(|([block, start, len], handle)| Frame::Export {
            block,
            start,
            len,
            handle
        }),
        (envelopes(), any::<(u32, u64)>()).prop_map(|(envelope, (piece, offset))| {
            Frame::Offer { envelope, piece, way: Way::SharedHeap { offset } }
        }),
        any::<u64>().prop_map(|len| Frame::SharedHeap { len }),
        Just(Frame::SharedHeapMapped),
        any::<u64>().prop_map(|block| Frame::Revoke { block }),
        any::<(u64, u8)>().prop_map(|(loan, why)| Frame::Decline { loan, why }),
        any::<(u64, u32)>().prop_map(|(loan, piece)| Frame::Values { loan, piece }),
        any::<(u64, bool)>().prop_map(|(received, asks)| Frame::Receipt { received, asks }),
        any::<Option<String>>().prop_map(|failure| Frame::Goodbye { failure }),
    ]
}

proptest! {
    #![proptest_config(crate::base::seeded_cases())]

    #[test]
    fn a_frame_decodes_to_itself_once_it_is_whole(frame in frames(), following: Vec<u8>) {
        let mut bytes = Vec::new();
        frame.encode(&mut bytes);
        let len = bytes.len();
        for cut in 0..len {
            prop_assert_eq!(Frame::decode(&bytes[..cut]), Ok(None));
        }
        bytes.extend(following);
        prop_assert_eq!(Frame::decode(&bytes), Ok(Some((frame, len))));
    }

    #[test]
    fn arbitrary_bytes_are_never_overrun(tag in 0..20u8, rest in prop::collection::vec(any::<u8>(), 0..200)) {
        let bytes = [&[tag], &rest[..]].concat();
        if let Ok(Some((_, len))) = Frame::decode(&bytes) {
            prop_assert!((1..=bytes.len()).contains(&len));
        }
    }
}

#[test]
fn the_layout_of_a_message_is_fixed() {
    let stream = Stream { app: 1, customer: 2, instance: 3 };
    let meta = Meta {
        stream,
        timestamp: 3,
        head: -1,
        priority: 5,
        request: true,
        pull: true,
        arrays: 2,
        types: [8, 9, 0],
        bound_for: (2, -1),
        room: 6,
        ..Meta::default()
    };
    let mut bytes = Vec::new();
    Frame::Message { envelope: Envelope { meta, sizes: [8, 1 << 32, 0, 0] }, piece: 7 }.encode(&mut bytes);
    let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    let expected = "02 05 02 080900 02ff 03 01000000 02000000 03000000 ffffffff 05000000 0600000000000000 \
                    0800000000000000 0000000001000000 0000000000000000 0000000000000000 07000000";
    assert_eq!(hex, expected.replace(' ', ""));
}
