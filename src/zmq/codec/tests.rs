use proptest::prelude::*;

use super::header::ROLES;
use super::*;
use crate::wire::frame::TargetDevice;

prop_compose! {
    fn entries()(
        role in 0..3usize,
        id in proptest::option::of(1..1000),
        host in "[a-z0-9.]{1,63}",
        port in 1..=u16::MAX,
        (is_recovery, customer, rank) in any::<(bool, i32, Option<u8>)>(),
    ) -> Entry {
        Entry { role: ROLES[role], id, host, port, is_recovery, customer, rank: rank.map(Into::into) }
    }
}

fn controls() -> impl Strategy<Value = Control> {
    let lists = || proptest::collection::vec(entries(), 0..4);
    prop_oneof![
        lists().prop_map(Control::AddNode),
        lists().prop_map(Control::Heartbeat),
        any::<(i32, bool)>().prop_map(|(group, of_instances)| Control::Barrier { group, of_instances }),
        any::<u64>().prop_map(Control::Ack),
    ]
}

prop_compose! {
    fn headers()(
        [head, app, customer, timestamp, priority, data_bytes, value_count] in any::<[i32; 7]>(),
        [request, push, pull, command] in any::<[bool; 4]>(),
        types in proptest::collection::vec(any::<u8>(), 0..=3),
        target_device in (1..3u8, any::<i8>()).prop_map(|(kind, id)| TargetDevice { kind, id }),
        control in proptest::option::of(controls()),
        failure in any::<Option<Option<String>>>(),
    ) -> Header {
        let extension = failure.map(|failure| Extension::Peer { from: 2, to: 3, note: Note::Goodbye { failure } });
        let types = types.into_iter().collect();
        Header {
            head, app, customer, timestamp, request, push, pull, priority, command, types, data_bytes, value_count,
            target_device, control, extension,
        }
    }
}

/// Without what the encoding lacks.
fn carried(wire: ZmqWire, mut header: Header) -> Header {
    if wire == ZmqWire::Dmlc {
        header.value_count = 0;
    } else {
        (header.priority, header.pull) = (0, header.control.is_none() && !header.push && !header.command);
    }
    if wire != ZmqWire::BytepsMaster {
        header.target_device = TargetDevice::default();
        if let Some(Control::AddNode(entries) | Control::Heartbeat(entries)) = &mut header.control {
            for entry in entries {
                entry.rank = None;
            }
        }
    }
    header
}

proptest! {
    #![proptest_config(crate::base::seeded_cases())]

    #[test]
    fn each_encoding_keeps_what_it_has_room_for(header in headers(), body: Vec<u8>) {
        for wire in ZmqWire::ALL {
            let bytes = encode(wire, &header, &body);
            prop_assert_eq!(decode(wire, &bytes), Ok((carried(wire, header.clone()), body.as_slice().into())));
        }
    }

    #[test]
    fn a_request_to_join_shows_its_encoding(entry in entries()) {
        for its in ZmqWire::ALL {
            let control = Some(Control::AddNode(vec![entry.clone()]));
            let bytes = encode(its, &Header { head: empty(its, ), control, ..Header::default() }, &[]);
            for own in ZmqWire::ALL.into_iter().filter(|&own| own != its) {
                prop_assert!(decode(own, &bytes).is_err());
                prop_assert_eq!(other_for(own, &bytes).map(|(wire, _)| wire), Some(its));
            }
        }
    }

    #[test]
    fn damage_is_refused_or_leaves_the_body_within_the_frame(
        header in headers(),
        (at, byte, cut) in any::<(prop::sample::Index, u8, prop::sample::Index)>(),
    ) {
        for wire in ZmqWire::ALL {
            let mut bytes = encode(wire, &header, b"body");
            *at.get_mut(&mut bytes) = byte;
            for bytes in [&bytes[..], &bytes[..cut.index(bytes.len())]] {
                prop_assert!(decode(wire, bytes).ok().is_none_or(|(_, body)| body.len() < bytes.len()));
            }
        }
    }
}

#[test]
fn a_host_cannot_change_the_meaning_of_an_endpoint() {
    for host in ["", "a;b", "a/b", "a b", "[::1]", "*"] {
        assert!(Entry::checked(1, host.as_bytes(), 9000).is_err(), "{host}");
    }
    assert!(Entry::checked(1, b"node-1.example", 0).is_err() && Entry::checked(3, b"node", 1).is_err());
}

#[test]
fn an_extension_of_another_version_is_skipped() {
    for wire in ZmqWire::ALL {
        let mut bytes = encode(wire, &Header { extension: Some(Extension::Slot), ..Header::default() }, &[]);
        let version = bytes.windows(4).position(|bytes| bytes == b"PSrs").unwrap() + 4;
        bytes[version] += 1;
        assert_eq!(decode(wire, &bytes).unwrap().0.extension, None);
    }
}

/// Stock nodes refuse a control message without its command, and a node without its role, even where these are 0.
#[test]
fn the_dmlc_encoding_writes_required_fields_that_are_zero() {
    let entry = Entry::checked(0, b"h", 7).unwrap();
    let header = Header { control: Some(Control::AddNode(vec![entry])), ..Header::default() };
    let node =
        [&[8, 0][..], &[16, 255, 255, 255, 255, 7], &[26, 1, b'h'], &[32, 7], &[40, 0], &[80, 0]].concat();
    let control = [&[8, 2, 18, node.len() as u8][..], &node, &[24, 0], &[32, 0]].concat();
    let whole = [&[8, 0, 26, control.len() as u8][..], &control, &[56, 0], &[64, 0]].concat();
    assert_eq!(encode(ZmqWire::Dmlc, &header, &[]), whole);
}
