//! What stock nodes need of an adapter and a proxy, where no test has such a node.

use std::time::Duration;

use super::adapter::Adapter;
use super::codec::{Control, Entry};
use super::proxy::Proxy;
use super::translate::{process_at, roster_of};
use super::{adapter, proxy};
use crate::base::config::{Config, Role};
use crate::base::id::{Group, NodeId};
use crate::wire::control::{Answer, BarrierKind, ControlMessage, ToMember, ToScheduler};

const NOW: Duration = Duration::ZERO;

fn config(wire: &str, workers: &str) -> Config {
    let root = [("DMLC_PS_ROOT_URI", "root"), ("DMLC_PS_ROOT_PORT", "9000")];
    let own = [
        ("DMLC_ROLE", "worker"),
        ("DMLC_NUM_WORKER", workers),
        ("DMLC_NUM_SERVER", "0"),
        ("PS_ZMQ_WIRE", wire),
    ];
    Config::from_pairs(own.into_iter().chain(root)).unwrap()
}

fn worker(id: i32) -> Entry {
    let (host, port) = ("node".into(), id as u16);
    Entry { role: Role::Worker, id: Some(id), host, port, is_recovery: false, customer: 0, rank: None }
}

fn control_message<T>(message: T) -> ControlMessage<T> {
    ControlMessage { number: 0, heard: 0, message }
}

#[test]
fn the_further_customers_of_a_process_have_the_ranks_that_no_id_names() {
    let roster = roster_of(&[9, 9, 13, 13].map(worker), &config("dmlc", "4")).unwrap();
    assert_eq!(roster.workers.iter().map(|slot| slot.owner.number()).collect::<Vec<_>>(), [9, 9, 13, 13]);
    assert_eq!(roster.describe(NodeId::new(Role::Worker, 2)), "worker 2 (host node, port 13)");

    let refusal = |ids: [i32; 2], workers| roster_of(&ids.map(worker), &config("dmlc", workers)).unwrap_err();
    assert!(refusal([9, 11], "3").contains("DMLC_NUM_WORKER=3, and the scheduler has DMLC_NUM_WORKER=2"));
    assert!(
        refusal([9, 15], "2").contains("it lists worker 3") && refusal([9, 8], "2").contains("has the id 8")
    );
}

#[test]
fn a_stock_process_is_released_once_for_all_its_customers() {
    let mut adapter = Adapter::default();
    (0..2).for_each(|_| adapter.enter_barrier(Group::ALL, true));
    adapter.post_barriers(None);
    assert!(adapter.actions.is_empty());

    adapter.post_barriers(Some(true));
    let entered = |ticket| {
        adapter::Action::Post(control_message(ToScheduler::Barrier {
            ticket,
            group: Group::ALL,
            kind: BarrierKind::Final,
        }))
    };
    assert_eq!(std::mem::take(&mut adapter.actions), [1, 2].map(entered));
    for ticket in [1, 2] {
        adapter.hear_scheduler(
            Answer::ControlMessage(control_message(ToMember::Released { ticket })),
            &config("dmlc", "2"),
            NOW,
        );
    }
    assert_eq!(adapter.actions, [adapter::Action::Send(Control::Barrier { group: 7, of_instances: true })]);
}

#[test]
fn only_the_master_of_byteps_counts_the_first_and_the_last_barrier_apart() {
    for (wire, is_recovery, expected) in [
        ("byteps-master", false, [true, false, true]),
        ("byteps-master", true, [false, false, true]),
        ("byteps", false, [false; 3]),
    ] {
        let (config, mut proxy) = (config(wire, "1"), Proxy::new(Entry { id: None, ..worker(9) }));
        let roster = Control::AddNode(vec![Entry { is_recovery, ..worker(9) }]);
        proxy.hear_scheduler(roster, &config, &process_at("node", 9), NOW).unwrap();
        for (ticket, is_final) in [(1, false), (2, false), (3, true)] {
            proxy.hear_member(
                control_message(ToScheduler::Barrier {
                    ticket,
                    group: Group::ALL,
                    kind: BarrierKind::final_if(is_final),
                }),
                &config,
                NOW,
            );
        }
        let kinds = proxy.actions.iter().filter_map(|action| match action {
            proxy::Action::Send(Control::Barrier { of_instances, .. }) => Some(*of_instances),
            _ => None,
        });
        assert_eq!(kinds.collect::<Vec<_>>(), expected, "{wire}");
    }
}
