use proptest::prelude::*;

use super::*;

fn envelopes() -> impl Strategy<Value = Envelope> {
    (any::<([i32; 5], [bool; 6], [u8; 3], u64, [u64; 4])>(), 0..4u8).prop_map(|(fields, arrays)| {
        let ([app, customer, timestamp, head, priority], flags, types, output_bytes, sizes) = fields;
        let ([request, push, pull, command, fence, error], stream) =
            (flags, Stream { app, customer, instance: (types[0] ^ arrays).into() });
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
            target_device: TargetDevice { kind: types[1], id: types[2] as i8 },
            output_bytes,
            incarnation: 0,
        };
        Envelope { meta, sizes }
    })
}

fn descriptors() -> impl Strategy<Value = Descriptor> {
    any::<[u64; 6]>().prop_map(bytemuck::cast)
}

fn frames() -> impl Strategy<Value = Frame> {
    prop_oneof![
        any::<u32>().prop_map(|features| Frame::Open { features }),
        (envelopes(), any::<u32>()).prop_map(|(envelope, fragment)| Frame::Message { envelope, fragment }),
        any::<u32>().prop_map(|fragment| Frame::More { fragment }),
        (envelopes(), any::<u32>(), descriptors()).prop_map(|(envelope, fragment, descriptor)| {
            Frame::Rendezvous { envelope, fragment, descriptor }
        }),
        any::<u64>().prop_map(|number| Frame::Completion { number }),
        any::<(u64, u8)>().prop_map(|(number, reason)| Frame::Refusal { number, reason }),
        any::<(u64, u32)>().prop_map(|(number, fragment)| Frame::Resend { number, fragment }),
        any::<[u64; 12]>().prop_map(|words| Frame::Notice { notice: bytemuck::cast(words) }),
        any::<(i32, i32, u32, u64)>().prop_map(|(app, customer, instance, refund)| Frame::Credit {
            stream: Stream { app, customer, instance },
            refund
        }),
        any::<(u64, bool)>().prop_map(|(received, asks)| Frame::Acknowledgement { received, asks }),
        any::<Option<String>>().prop_map(|failure| Frame::Goodbye { failure }),
        (envelopes(), any::<[u16; SECTIONS]>())
            .prop_map(|(envelope, sizes)| Frame::Small { header: SmallHeader::new(&envelope.meta, sizes) }),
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
    fn a_small_message_decodes_to_itself_whole_and_as_a_frame(
        envelope in envelopes(),
        sections: [Vec<u8>; SECTIONS],
    ) {
        let (meta, sections) = (envelope.meta, sections.each_ref().map(Vec::as_slice));
        let (frame, mut bytes) = (SmallFrame::new(&meta, sections), Vec::new());
        frame.encode(|part| bytes.extend(part));
        prop_assert_eq!(bytes.len(), frame.len());
        prop_assert!((0..bytes.len()).all(|cut| ReadFrame::decode(&bytes[..cut]).is_none()));

        let decoded = ReadFrame::decode(&bytes).unwrap();
        prop_assert_eq!((decoded.meta(), decoded.sections(), decoded.len()), (meta, sections, bytes.len()));
        let Ok(Some((Frame::Small { header }, len))) = Frame::decode(&bytes) else { panic!("it is no small frame") };
        prop_assert_eq!(header.envelope(), Envelope { meta, sizes: sections.map(|section| section.len() as u64) });
        prop_assert_eq!(&bytes[len..], sections.concat());
    }

    #[test]
    fn arbitrary_bytes_are_never_overrun(tag in 0..20u8, rest in prop::collection::vec(any::<u8>(), 0..200)) {
        let bytes = [&[tag], &rest[..]].concat();
        if let Ok(Some((_, len))) = Frame::decode(&bytes) {
            prop_assert!((1..=bytes.len()).contains(&len));
        }
    }
}

fn a_pull(timestamp: i32) -> Meta {
    Meta {
        stream: Stream { app: 1, customer: 2, instance: 3 },
        timestamp,
        head: -1,
        priority: 5,
        request: true,
        pull: true,
        arrays: 2,
        types: [8, 9, 0],
        target_device: TargetDevice { kind: 2, id: -1 },
        output_bytes: 6,
        ..Meta::default()
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[test]
fn the_layout_of_a_message_is_fixed() {
    let meta = a_pull(3);
    let mut bytes = Vec::new();
    Frame::Message { envelope: Envelope { meta, sizes: [8, 1 << 32, 0, 0] }, fragment: 7 }.encode(&mut bytes);
    let expected = "02 01000000 02000000 03000000 03000000 ffffffff 05000000 010001000000 02 080900 02ff 00000000 \
                    0600000000000000 0800000000000000 0000000001000000 0000000000000000 0000000000000000 07000000";
    assert_eq!(hex(&bytes), expected.replace(' ', ""));
}

#[test]
fn the_layout_of_a_small_message_is_fixed() {
    let mut bytes = Vec::new();
    SmallFrame::new(&a_pull(4), [&[1; 8], &[2; 2], &[], &[3]]).encode(|part| bytes.extend(part));
    let expected = "0c 05 02 080900 02ff 01000000 02000000 03000000 04000000 ffffffff 05000000 0600000000000000 \
                    0800 0200 0000 0100 0101010101010101 0202 03";
    assert_eq!(hex(&bytes), expected.replace(' ', ""));
}

#[test]
fn an_acknowledgement_has_the_length_that_the_retransmit_buffer_counts_on() {
    let mut bytes = Vec::new();
    Frame::Acknowledgement { received: 1, asks: true }.encode(&mut bytes);
    assert_eq!(bytes.len(), ACKNOWLEDGEMENT_BYTES);
}
