//! A link within a host whose reads of the peer's memory stop working.

use super::*;

proptest! {
    #![proptest_config(crate::base::seeded_cases())]

    #[test]
    fn what_can_no_longer_be_fetched_arrives_whole_and_in_order(
        sends in prop::collection::vec((prop_oneof![0..100usize, 20_000..90_000usize, 600_000..800_000usize], any::<[bool; 3]>()), 1..10),
        breaks_before: prop::sample::Index,
    ) {
        let witness = AtomicU64::new(1);
        let (sender, receiver) = direct_pair_proved_by(&witness);
        for (timestamp, &(len, [is_request, receiver_polls, sender_polls])) in (0..).zip(&sends) {
            if timestamp as usize == breaks_before.index(sends.len()) {
                witness.store(2, SeqCst);
            }
            sender.send(Meta { request: is_request, ..request(timestamp, 0) }, len);
            for (side, _) in [(&receiver, receiver_polls), (&sender, sender_polls)].into_iter().filter(|&(_, polls)| polls) {
                side.poll();
            }
        }
        run(&sender, &receiver);
        expect_whole_and_in_order(&sender, &receiver, sends.iter().map(|send| send.0).collect());
    }
}
