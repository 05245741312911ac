//! A ring's writer and its reader together, and which messages they are left.

use std::cell::Cell;
use std::io::{IoSlice, IoSliceMut};

use proptest::prelude::*;
use socket2::{Domain, Socket, Type};

use super::peer_memory::READS_PROCESS;
use super::reader::Reader;
use super::ring::{Ring, Rings};
use super::writer::Writer;
use super::{ShmTransport, segment_bytes};
use crate::base::sys::{Guarded, Stores};
use crate::memory::Segment;
use crate::message::NodeMemory;
use crate::transport::Transport;

const CAPACITY: usize = 4096;

fn ring() -> (Writer, Reader, Ring) {
    let (segment, file) = Segment::create(Rings::segment_bytes(CAPACITY)).unwrap();
    let other = Segment::open(&file, Rings::segment_bytes(CAPACITY)).unwrap();
    let (outgoing, incoming) = (Rings::new(segment, true).outgoing, Rings::new(other, false).incoming);
    (Writer::new(outgoing), Reader::new(incoming.clone()), incoming)
}

fn read(reader: &Reader, len: usize, ring_doorbell: impl Fn()) -> std::io::Result<usize> {
    reader.read(&mut [IoSliceMut::new(&mut vec![0; len])], Stores::Cached, ring_doorbell)
}

fn pattern(start: usize, len: usize) -> Vec<u8> {
    (start..start + len).map(|index| (index % 251) as u8).collect()
}

proptest! {
    #![proptest_config(crate::base::seeded_cases())]

    #[test]
    fn bytes_come_out_as_they_went_in(steps in prop::collection::vec((0..6000usize, 0..6000usize), 1..20)) {
        let (writer, reader, _) = ring();
        let (mut written, mut read) = (0, 0);
        for (offered, asked) in steps {
            let bytes = pattern(written, offered);
            let (front, back) = bytes.split_at(offered / 3);
            let taken = writer.write(&[IoSlice::new(front), IoSlice::new(back)], || ()).unwrap();
            prop_assert_eq!(taken, offered.min(CAPACITY - (written - read)));
            written += taken;

            let mut bytes = vec![0; asked];
            let (front, back) = bytes.split_at_mut(asked / 2);
            let stores = if asked % 2 == 0 { Stores::Cached } else { Stores::NonTemporal };
            let given = reader.read(&mut [IoSliceMut::new(front), IoSliceMut::new(back)], stores, || ()).unwrap();
            prop_assert_eq!(given, asked.min(written - read));
            prop_assert_eq!(&bytes[..given], pattern(read, given));
            read += given;
        }
    }

    #[test]
    fn peeking_and_skipping_lose_no_byte_and_little_room(lens in prop::collection::vec(1..100usize, 200..300)) {
        let (writer, reader, _) = ring();
        let (mut written, mut read, mut bytes) = (0, 0, [0; 64]);
        for len in lens {
            written += writer.write(&[IoSlice::new(&pattern(written, len))], || ()).unwrap();
            while let shown @ 1.. = reader.peek(&mut bytes) {
                prop_assert_eq!(&bytes[..shown], pattern(read, shown));
                prop_assert!(!reader.skip(shown.div_ceil(2)));
                read += shown.div_ceil(2);
            }
            prop_assert_eq!((read, reader.has_input()), (written, false));
        }
        prop_assert!(written > CAPACITY);
        prop_assert!(writer.write(&[IoSlice::new(&[0; CAPACITY])], || ()).unwrap() > CAPACITY / 16 * 15);
    }
}

#[test]
fn a_writer_without_room_gets_one_doorbell_from_a_reader_that_skips() {
    let (writer, reader, _) = ring();
    writer.write(&[IoSlice::new(&[0; CAPACITY + 1])], || ()).unwrap();
    assert_eq!((0..CAPACITY).filter(|_| reader.skip(1)).count(), 1);
}

#[test]
fn a_writer_without_room_gets_one_doorbell_when_half_is_free() {
    let (writer, reader, _) = ring();
    let doorbells = Cell::new(0);
    writer.write(&[IoSlice::new(&[0; CAPACITY + 1])], || ()).unwrap();
    for (len, expected) in [(CAPACITY / 2 - 1, 0), (1, 1), (1, 1)] {
        read(&reader, len, || doorbells.set(doorbells.get() + 1)).unwrap();
        assert!(writer.has_room() && doorbells.get() == expected);
    }
}

#[test]
fn a_late_doorbell_for_room_that_is_full_again_is_not_the_last() {
    let (writer, reader, ring) = ring();
    writer.write(&[IoSlice::new(&[0; CAPACITY + 1])], || ()).unwrap();
    // As if the reader had lost its core between publishing this total and looking for the wish.
    assert!(ring.header().read.advance(0));
    writer.ask_for_doorbell();
    let has_rung = Cell::new(false);
    read(&reader, CAPACITY, || has_rung.set(true)).unwrap();
    assert!(has_rung.get());
}

#[test]
fn impossible_totals_are_errors() {
    let (writer, reader, ring) = ring();
    for total in [CAPACITY as u64 + 1, u64::MAX] {
        ring.header().written.advance(total);
        assert_eq!(reader.peek(&mut [0; 2 * CAPACITY]), 0);
        assert!(read(&reader, CAPACITY, || ()).is_err());
    }
    ring.header().read.advance(1);
    assert!(writer.write(&[IoSlice::new(&[0])], || ()).is_err());
}

#[test]
fn the_choice_by_size_leaves_a_ring_only_what_it_holds_several_of() {
    let least_direct_kib = |peers, chooses| {
        let (socket, _other) = Socket::pair(Domain::UNIX, Type::STREAM, None).unwrap();
        let (segment, memory) = (Segment::create(segment_bytes(peers)).unwrap().0, NodeMemory::new());
        let mut transport =
            ShmTransport::new(Guarded::new(socket), segment, true, None, &memory.pool, &memory.gpu);
        if chooses {
            transport.choose_by_size();
        }
        let (rendezvous, vals) = (transport.rendezvous().unwrap(), vec![0; 1 << 20]);
        rendezvous.set_peer_features(READS_PROCESS);
        (0..1024).find(|kib| rendezvous.expose([&[], &vals[..kib << 10], &[], &[]].into(), &|_| ()).is_some())
    };
    assert_eq!(
        [1, 16, 32, 64, 1000].map(|peers| least_direct_kib(peers, true)),
        [96, 96, 64, 32, 32].map(Some)
    );
    assert_eq!(least_direct_kib(1, false), Some(32));
}
