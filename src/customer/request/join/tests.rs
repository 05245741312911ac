use bytemuck::{cast_slice, cast_slice_mut};
use proptest::prelude::*;

use super::*;
use crate::customer::request::owners::Owners;
use crate::customer::request::permutation::Permuted;
use crate::customer::request::slice::{Share, slice};
use crate::message::{Message, NodeMemory};
use crate::wire::frame::value_type::ValueType;
use crate::wire::frame::{Meta, VALS};
use crate::{Batch, ErrorKind, NodeId, Pairs, Role, key_range};

/// A part that was sent `keys`, with its reply.
fn answered(rank: u32, keys: &[Key], reply: Share<'_>, types: [u8; 3]) -> Part {
    let peer = NodeId::new(Role::Server, rank);
    let mut part = Part::new(peer, Share::of_keys(keys).content());
    let meta = Meta { types, ..Meta::default() };
    part.reply = Some(Message::copy_of(&NodeMemory::new(), peer, meta, reply.content()).unwrap());
    part.reply_bytes = Some(reply.vals.len());
    part
}

fn shape_of<T: bytemuck::Pod>(batch: &Batch<T>) -> Shape {
    let lens_capacity = Some(batch.lens.len()).filter(|&count| count > 0);
    Shape { value_type: ValueType::of::<T>(), output_bytes: size_of_val(&batch.vals[..]), lens_capacity }
}

fn join<T: bytemuck::Pod + Send>(
    parts: &mut [Part],
    slicing: &Slicing,
    mut batch: Batch<T>,
) -> Result<Batch<T>> {
    Answered {
        memory: &NodeMemory::new(),
        parts,
        keys: &batch.keys.clone(),
        slicing,
        shape: shape_of(&batch),
    }
    .write_to(&mut batch)?;
    Ok(batch)
}

/// The keys, the values and the lens of a reply.
type Answer<'a> = (&'a [Key], &'a [u16], &'a [i32]);

/// Joins the replies of server 0 for the keys 1 and 2, and of server 1 for the key 3. The output starts as 9s.
fn pull(answers: [Answer<'_>; 2], room: usize, wants_lens: bool) -> std::result::Result<Vec<u16>, String> {
    let mut parts = [(0, &[1, 2][..]), (1, &[3])].map(|(rank, asked)| {
        let (keys, vals, lens) = answers[rank as usize];
        answered(rank, asked, Pairs { keys, vals, lens }.into(), [0; 3])
    });
    let batch =
        Batch { keys: vec![1, 2, 3], vals: vec![9; room], lens: vec![0; 3 * usize::from(wants_lens)] };
    join(&mut parts, &Slicing::InOrder, batch).map(|batch| batch.vals).map_err(|error| {
        assert_eq!(error.kind(), ErrorKind::BadReply);
        error.to_string()
    })
}

#[track_caller]
fn assert_refused(answers: [Answer<'_>; 2], rooms: &[usize], wants_lens: bool, text: &str) {
    for &room in rooms {
        let refusal = pull(answers, room, wants_lens).unwrap_err();
        assert!(refusal.contains(text), "with room for {room}: {refusal}");
    }
}

#[test]
fn without_lens_all_keys_need_equally_many_values() {
    let uneven = "server 0 sent 1 values for each key and server 1 sent 2";
    assert_refused([(&[1, 2], &[1, 2], &[]), (&[3], &[3, 3], &[])], &[0, 4, 6], false, uneven);
    assert_refused([(&[1, 2], &[1, 2], &[1, 1]), (&[3], &[3, 3], &[])], &[0, 4, 6], false, uneven);
    let indivisible = "server 0 sent 3 values that are not equally many for each of 2 keys";
    assert_refused([(&[1, 2], &[1, 2, 2], &[]), (&[3], &[3], &[])], &[0, 4, 6], false, indivisible);
    assert_eq!(pull([(&[1, 2], &[1, 2], &[]), (&[3], &[3], &[])], 5, false).unwrap(), [1, 2, 3, 9, 9]);
}

#[test]
fn without_lens_a_reply_needs_values() {
    let none = "server 0 sent no values for 2 keys";
    assert_refused([(&[1, 2], &[], &[]), (&[3], &[3], &[])], &[0, 3], false, none);
    assert_refused(
        [(&[1, 2], &[], &[]), (&[3], &[3], &[])],
        &[1],
        false,
        "server 0 sent 0 values for each key",
    );
    assert_refused([(&[1, 2], &[], &[0, 0]), (&[3], &[3], &[1])], &[0, 3], false, none);
    assert_refused([(&[1, 2], &[], &[]), (&[3], &[], &[])], &[3], false, none);
    // An empty output that stays empty has nothing stale in it.
    assert_eq!(pull([(&[1, 2], &[], &[]), (&[3], &[], &[])], 0, false), Ok(Vec::new()));
}

#[test]
fn lens_that_were_not_asked_for_may_differ_unless_the_output_is_longer() {
    let answers: [Answer<'_>; 2] = [(&[1, 2], &[1, 2, 2, 2], &[1, 3]), (&[3], &[3, 3], &[2])];
    for room in [0, 6] {
        assert_eq!(pull(answers, room, false).unwrap(), [1, 2, 2, 2, 3, 3]);
    }
    assert_refused(answers, &[9], false, "not equally many for each of 2 keys");
}

#[test]
fn lens_must_agree_with_the_values_if_the_output_is_longer() {
    let answers: [Answer<'_>; 2] = [(&[1, 2], &[1], &[1, 1]), (&[3], &[3], &[1])];
    assert_refused(answers, &[3], true, "server 0 sent 1 values, and lens that add up to 2");
    assert_refused([(&[1, 2], &[1], &[2, -1]), answers[1]], &[3], true, "server 0 sent the length -1");
    assert_eq!(pull(answers, 2, true).unwrap(), [1, 3]);
    assert_eq!(pull([(&[1, 2], &[], &[0, 0]), answers[1]], 2, true).unwrap(), [3, 9]);
}

#[test]
fn each_server_must_answer_for_its_own_keys_in_their_order() {
    let last: Answer<'_> = (&[3], &[3], &[]);
    assert_refused([(&[], &[], &[]), last], &[3], false, "1 keys for 3 asked (server 0 sent 0)");
    assert_refused(
        [(&[1], &[1], &[]), (&[3, 4], &[3, 4], &[])],
        &[3],
        false,
        "server 0 sent 1 keys for 2 asked",
    );
    assert_refused([(&[2, 1], &[2, 1], &[]), last], &[3], false, "the key 2 in the place of the key 1");
}

#[test]
fn a_reply_of_another_numeric_type_is_refused_and_one_of_bytes_is_not() {
    let pull_as = |value_type: ValueType| {
        let mut parts = [answered(0, &[1], Pairs::new(&[1], &[1.5f32; 2]).into(), value_type.tags())];
        join(&mut parts, &Slicing::InOrder, Batch::<f32> { keys: vec![1], ..Batch::default() })
    };
    let refusal = pull_as(ValueType::of::<f64>()).unwrap_err();
    assert_eq!(refusal.message(), "server 0 sent double (f64) values, and the worker's are float (f32)");
    for value_type in [ValueType::of::<f32>(), ValueType::of::<u8>(), ValueType::of::<[f32; 2]>()] {
        assert_eq!(pull_as(value_type).unwrap().vals, [1.5; 2]);
    }
}

/// Pulls the keys of servers 0, 1 and 0, whose replies have these lens and 4 and 6 bytes.
fn pull_permuted<T: bytemuck::Pod + Send>(lens: [&[i32]; 2]) -> Result<Vec<u8>> {
    let keys = vec![1, Key::MAX, 2];
    let permutation = Permutation::new(&NodeMemory::new().pool, &keys, Owners::new(2).unwrap()).unwrap();
    let replies = [(0, &[1, 2][..], &[1u8, 1, 2, 2][..]), (1, &[Key::MAX], &[7; 6])];
    let mut parts = replies.map(|(rank, keys, vals)| {
        answered(rank, keys, Pairs { keys, vals, lens: lens[rank as usize] }.into(), [0; 3])
    });
    let batch = Batch::<T> { keys, vals: Vec::new(), lens: vec![0; 3] };
    join(&mut parts, &Slicing::Permuted(permutation), batch).map(|batch| cast_slice(&batch.vals).to_vec())
}

#[test]
fn the_lens_of_a_permuted_pull_count_values_or_for_bytes_any_one_unit() {
    let expected = [1, 1, 7, 7, 7, 7, 7, 7, 2, 2];
    assert_eq!(pull_permuted::<u16>([&[1, 1], &[3]]).unwrap(), expected);
    assert_eq!(pull_permuted::<u8>([&[1, 1], &[3]]).unwrap(), expected);
    let mixed_units = pull_permuted::<u8>([&[1, 1], &[6]]).unwrap_err();
    assert_eq!(mixed_units.message(), "server 1 sent 6 values, and lens that add up to 6");
    let too_few = pull_permuted::<u16>([&[1, 0], &[3]]).unwrap_err();
    assert_eq!(too_few.message(), "server 0 sent 2 values, and lens that add up to 1");
}

#[test]
fn the_replies_to_a_custom_slicer_follow_the_callers_keys_or_else_their_own_first_keys() {
    let pull_custom = |keys: &[Key]| {
        let replies = [(0, [4, 2], [40u16, 20]), (1, [3, 1], [30, 10])];
        let mut parts =
            replies.map(|(rank, keys, vals)| answered(rank, &keys, Pairs::new(&keys, &vals).into(), [0; 3]));
        join(&mut parts, &Slicing::Custom, Batch::<u16> { keys: keys.to_vec(), ..Batch::default() })
            .unwrap()
            .vals
    };
    assert_eq!(pull_custom(&[1, 2, 3, 4]), [10, 20, 30, 40]);
    assert_eq!(pull_custom(&[4, 2, 3, 1]), [40, 20, 30, 10]);
    assert_eq!(pull_custom(&[103, 101, 104, 102]), [30, 10, 40, 20]);
}

proptest! {
    #![proptest_config(crate::base::seeded_cases())]

    #[test]
    fn a_reply_that_counts_as_exact_gives_what_a_full_join_gives(asked in 1..4usize, room in 0..7usize, wants_lens: bool, seed: u16) {
        let (asked, mut exact_replies) = (&[5, 6, 7][..asked], 0);
        let output = || Batch { keys: asked.to_vec(), vals: vec![seed; room], lens: vec![-1; asked.len() * usize::from(wants_lens)] };
        let all_keys = [asked, &[5], &[6, 5], &[5, 6, 7], &[]];
        let all_types = [ValueType::of::<u16>(), ValueType::of::<u8>(), ValueType::of::<f32>()].map(ValueType::tags);
        for (keys, types) in all_keys.into_iter().flat_map(|keys| all_types.map(|types| (keys, types))) {
            for (values, lens) in (0..7).flat_map(|values| (0..4).map(move |lens| (values, lens))) {
                let reply = Share::from(Pairs { keys, vals: &[1u16, 2, 3, 4, 5, 6][..values], lens: &[2, 1, 3][..lens] });
                let (meta, mut copied) = (Meta { types, ..Meta::default() }, output());
                if let Some(exact) = Exact::of(&meta, reply.content().host, asked, shape_of(&copied)) {
                    prop_assert_eq!(exact.write_to(&mut copied), Ok(room));
                    prop_assert_eq!(join(&mut [answered(0, asked, reply, types)], &Slicing::InOrder, output()), Ok(copied));
                    exact_replies += 1;
                }
            }
        }
        prop_assert_eq!(exact_replies > 0, room > 0);
    }

    #[test]
    fn a_permuted_request_reaches_its_owners_in_order_and_comes_back_as_it_was(
        entries in prop::collection::vec((prop_oneof![any::<Key>(), 0..3u64, Key::MAX - 8..], 0..4i32), 1..200),
        servers in 1..8u32,
        fixed_len in prop::option::of(1..4i32),
    ) {
        let (memory, owners) = (NodeMemory::new(), Owners::new(servers).unwrap());
        let owner = |key| (0..servers).find(|&rank| key_range(rank, servers).contains(&key)).unwrap_or(servers - 1);
        let row = |index: usize| vec![index as u16; fixed_len.unwrap_or(entries[index].1) as usize];
        let batch_of = |indices: &[usize]| Batch {
            keys: indices.iter().map(|&index| entries[index].0).collect(),
            vals: indices.iter().flat_map(|&index| row(index)).collect(),
            lens: indices.iter().filter(|_| fixed_len.is_none()).map(|&index| entries[index].1).collect(),
        };
        let everything: Vec<_> = (0..entries.len()).collect();
        let all = batch_of(&everything);

        let permutation = Permutation::new(&memory.pool, &all.keys, owners).unwrap();
        let share = Share::from(Pairs { keys: &all.keys, vals: &all.vals, lens: &all.lens });
        // SAFETY: the gather runs at once.
        let (permuted, mut gather) = unsafe { Permuted::new(&memory.pool, share.unbound(), 2, &permutation) }.unwrap();
        gather.run(&memory).unwrap();
        let mut parts = Vec::new();
        for &(rank, share) in slice(&memory.pool, permuted.share(&permutation), 2, owners).unwrap().unwrap().iter() {
            let owned: Vec<_> = everything.iter().copied().filter(|&index| owner(entries[index].0) == rank).collect();
            let mut expected = batch_of(&owned);
            prop_assert_eq!((share.keys, share.lens), (&expected.keys[..], &expected.lens[..]));
            prop_assert_eq!(share.content().host[VALS], cast_slice_mut::<_, u8>(&mut expected.vals));
            parts.push(answered(rank, share.keys, share, [0; 3]));
        }

        let output = Batch { keys: all.keys.clone(), vals: Vec::new(), lens: vec![-1; all.lens.len()] };
        prop_assert_eq!(join(&mut parts, &Slicing::Permuted(permutation), output), Ok(all));
    }
}
