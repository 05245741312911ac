//! Every member gets the roster, which grows with the job. A copy for each would take memory by the square of its size,
//! so their packets share its bytes.

use std::sync::Arc;

use super::control::{Answer, ControlMessage, Roster, ToMember};
use super::packet;

#[derive(Default)]
pub(crate) struct SharedRoster(Option<(Arc<Roster>, Arc<[u8]>)>);

fn encoded(roster: &Roster) -> Vec<u8> {
    borsh::to_vec(roster).expect("writing to a vector cannot fail")
}

impl SharedRoster {
    /// The packet of an answer that ends in a roster: what comes before that, and the roster.
    pub fn packet_of(&mut self, answer: &Answer) -> Option<[Arc<[u8]>; 2]> {
        let &Answer::ControlMessage(ControlMessage {
            number,
            heard,
            message: ToMember::Roster { you, heartbeat_ms, ref roster },
        }) = answer
        else {
            return None;
        };
        self.0.take_if(|(known, _)| !Arc::ptr_eq(known, roster));
        let (_, tail) = self.0.get_or_insert_with(|| (roster.clone(), encoded(roster).into()));

        let (scheduler, mut head) = (roster.scheduler.clone(), Vec::new());
        let stand_in = Arc::new(Roster { scheduler, servers: Vec::new(), workers: Vec::new(), ..**roster });
        let message = ToMember::Roster { you, heartbeat_ms, roster: stand_in.clone() };
        packet::encode(&Answer::ControlMessage(ControlMessage { number, heard, message }), &mut head);
        let head_bytes = head.len() - encoded(&stand_in).len();
        head.truncate(head_bytes);
        packet::set_length(&mut head, head_bytes + tail.len());
        Some([head.into(), tail.clone()])
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;

    use super::*;
    use crate::base::id::NodeId;
    use crate::base::sys::Guarded;
    use crate::van::bootstrap::connect::channel::Channel;
    use crate::wire::control::{Process, Slot};

    #[test]
    fn rosters_that_share_their_bytes_arrive_whole_and_in_turn() {
        let process = Process { host: "h".repeat(1000), ..Process::default() };
        let slot = Slot::first(NodeId::SCHEDULER, process);
        let [large, small] = [500, 1].map(|count| {
            let (scheduler, servers) = (slot.clone(), vec![slot.clone(); count]);
            Arc::new(Roster { job: 7, policy: Default::default(), scheduler, servers, workers: Vec::new() })
        });
        let control_message = |number, roster: &Arc<Roster>| {
            let message =
                ToMember::Roster { you: NodeId::SCHEDULER, heartbeat_ms: 3, roster: roster.clone() };
            Answer::ControlMessage(ControlMessage { number, heard: 9, message })
        };
        let answers = [
            control_message(1, &large),
            Answer::Leaving,
            control_message(2, &large),
            control_message(3, &small),
            Answer::Leaving,
        ];
        let mut shared = SharedRoster::default();
        let tails = [0, 2].map(|index| shared.packet_of(&answers[index]).unwrap()[1].clone());
        assert!(Arc::ptr_eq(&tails[0], &tails[1]));

        let [mut sender, mut receiver] = <[_; 2]>::from(UnixStream::pair().unwrap()).map(|end| {
            end.set_nonblocking(true).unwrap();
            Channel::new(Guarded::new(end.into()))
        });
        answers.iter().for_each(|answer| sender.send_answer(answer, &mut shared));
        let mut received = Vec::<Answer>::new();
        for _ in 0..1000 {
            sender.flush();
            received.extend(receiver.receive(1 << 20).unwrap());
        }
        assert!(received == answers && !sender.has_output());
    }
}
