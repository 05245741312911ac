//! What becomes of tables when servers are lost.

use nix::sys::signal::Signal;
use pslite_rs::table::{Optimizer, Spec};
use pslite_rs::{ChangeKind, ErrorKind, NodeId, Role};

use crate::cluster::{
    IDS, Worker, add, await_order, expect_sums, finish, ids, recovering, restart, rows_of, serving, start,
};
use crate::harness::Node::{Scheduler, Server};
use crate::harness::{Job, Transport, side_by_side};

const WHOLE: &str = "the tables are whole again";

fn replace(job: &mut Job, rank: u32) {
    restart(job, Server(rank));
    job[Server(rank)].await_line(WHOLE);
}

/// The rows of a table under Adam after three steps, with each server replaced after one of them if `kills`.
fn train(transport: Transport, options: &str, kills: bool) -> Vec<f32> {
    let (mut job, [worker]) = start(recovering(transport, 1, 3, options));
    let table = worker.client.table("items", &Spec::new(5, Optimizer::adam(0.1))).unwrap();
    for step in 0..4 {
        let gradients: Vec<_> = (0..5 * IDS.end).map(|index| ((index + step) % 7) as f32 - 3.0).collect();
        table.push(&ids(), &gradients).unwrap();
        if kills && step < 3 {
            replace(&mut job, step as u32);
        }
    }
    assert_eq!((table.count_rows().unwrap(), table.count_steps().unwrap()), (IDS.end as u64, 4));
    let rows = rows_of(&table);
    // A checkpoint has each row once, and gives it to every copy.
    worker.client.save("end").unwrap();
    table.set(&ids(), &vec![0.0; rows.len()]).unwrap();
    worker.client.load("end").unwrap();
    if kills {
        replace(&mut job, 1);
    }
    assert_eq!(rows_of(&table), rows);
    finish(&mut job, [&worker]);
    rows
}

#[test]
fn a_replacement_gets_the_rows_and_the_state_of_the_optimiser() {
    let expected = train(Transport::Tcp, "", false);
    let ways = [(Transport::Tcp, "--replicas 2"), (Transport::ShmDirect, "--replicas 3 --memory-limit 1G")];
    side_by_side(ways, |(transport, options)| assert_eq!(train(transport, options, true), expected));
}

#[test]
#[ignore = "it needs an RDMA device: see `make test-rdma`"]
fn a_replacement_gets_its_rows_over_rdma() {
    Transport::Rdma.run(|rdma| assert_eq!(train(rdma, "--replicas 2", true), train(rdma, "", false)));
}

#[test]
fn a_replacement_gets_more_rows_and_pushes_than_a_message_may_hold() {
    const DIM: usize = 200;
    let plan = recovering(Transport::Tcp, 4, 2, "--replicas 2").set("PS_MAX_MESSAGE_BYTES", "64K");
    let (mut job, workers) = start::<4>(plan);
    let spec = Spec::new(DIM, Optimizer::Sum).staleness(0);
    let tables = workers.each_ref().map(|worker| worker.client.table("steps", &spec).unwrap());
    let ones = vec![1.0; IDS.count() * DIM];
    for first in [100, 200, 300, 400] {
        tables[0].set(&Vec::from_iter(first..first + IDS.end), &ones).unwrap();
    }
    tables[1..].iter().for_each(|table| table.push(&ids(), &ones).unwrap());
    replace(&mut job, 1);
    tables[0].push(&ids(), &ones).unwrap();
    assert_eq!(rows_of(&tables[0]), vec![4.0; ones.len()]);
    assert_eq!(tables[0].count_rows().unwrap(), 5 * IDS.end as u64);
    finish(&mut job, &workers);
}

#[test]
fn a_save_whose_description_is_larger_than_a_message_fails_alone() {
    let (mut job, [worker]) = start(serving(Transport::Tcp, 1, 1, "").set("PS_MAX_MESSAGE_BYTES", "2K"));
    let tables: Vec<_> = (0..20).map(|number| worker.sums(&format!("sums {number}"), None)).collect();
    let error = worker.client.save("all").unwrap_err();
    assert!(error.message().contains("exceeds PS_MAX_MESSAGE_BYTES=2048"), "{error}");
    add(&tables[0], 1.0);
    expect_sums(&tables[0], 1.0);
    finish(&mut job, [&worker]);
}

#[test]
fn a_push_in_flight_counts_once_whichever_servers_have_answered_it() {
    side_by_side([0, 1], |frozen| {
        let (mut job, [worker]) = start(recovering(Transport::Tcp, 1, 2, "--replicas 2"));
        let table = worker.sums("sums", None);
        add(&table, 1.0);
        job[Server(frozen)].freeze();
        let replies = || worker.node.statistics().messages_received;
        let before = replies();
        let push = table.start_push(&ids(), &[10.0; IDS.end as usize]).unwrap();
        crate::harness::eventually("the other server answers", || replies() > before);
        assert!(!push.wait_timeout(std::time::Duration::ZERO), "one copy is not enough");
        restart(&mut job, Server(1));
        if frozen == 0 {
            worker.await_log("has taken the place");
            job[Server(0)].thaw();
        }
        push.wait().unwrap();
        job[Server(1)].await_line(WHOLE);
        expect_sums(&table, 11.0);
        finish(&mut job, [&worker]);
    });
}

#[test]
fn a_replacement_gets_the_pushes_that_only_its_predecessor_had() {
    // More than a socket holds, so that the copy is taken before most have reached server 0.
    const PUSHES: usize = 50;
    const DIM: usize = 4096;
    let (mut job, [worker]) = start(recovering(Transport::Tcp, 1, 2, "--replicas 2"));
    let table = worker.client.table("sums", &Spec::new(DIM, Optimizer::Sum)).unwrap();
    let ones = vec![1.0; IDS.count() * DIM];
    table.push(&ids(), &ones).unwrap();
    job[Server(0)].freeze();
    let replies = || worker.node.statistics().messages_received;
    let before = replies();
    let pushes: Vec<_> = (0..PUSHES).map(|_| table.start_push(&ids(), &ones).unwrap()).collect();
    crate::harness::eventually("server 1 answers", || replies() >= before + PUSHES as u64);
    restart(&mut job, Server(1));
    worker.await_log("has taken the place");
    job[Server(0)].thaw();
    pushes.into_iter().for_each(|push| push.wait().unwrap());
    job[Server(1)].await_line(WHOLE);
    let wrong = rows_of(&table).into_iter().find(|&sum| sum != 1.0 + PUSHES as f32);
    assert_eq!(wrong, None);
    finish(&mut job, [&worker]);
}

#[test]
fn a_synchronous_step_that_is_half_done_goes_on() {
    let (mut job, [ahead, behind]) = start(recovering(Transport::ShmRing, 2, 3, "--replicas 2"));
    let [first, second] = [&ahead, &behind].map(|worker| worker.sums("steps", Some(0)));
    // The first push is answered and waits for its step. The second waits for its turn.
    add(&first, 1.0);
    let held = first.start_push(&ids(), &[10.0; IDS.end as usize]).unwrap();
    replace(&mut job, 0);
    replace(&mut job, 1);
    expect_sums(&second, 0.0);
    add(&second, 100.0);
    held.wait().unwrap();
    expect_sums(&second, 101.0);
    add(&second, 1000.0);
    expect_sums(&first, 1111.0);
    assert_eq!(second.count_steps().unwrap(), 2);
    finish(&mut job, [&ahead, &behind]);
}

#[test]
fn a_row_that_is_only_pulled_does_not_expire_on_its_copy() {
    let (mut job, [worker]) = start(recovering(Transport::Tcp, 1, 2, "--replicas 2"));
    let table = worker.client.table("sums", &Spec::new(1, Optimizer::Sum).evict_after(3)).unwrap();
    add(&table, 5.0);
    for _ in 0..10 {
        table.push(&[], &[]).unwrap();
        expect_sums(&table, 5.0);
    }
    replace(&mut job, 1);
    expect_sums(&table, 5.0);
    finish(&mut job, [&worker]);
}

#[test]
fn a_job_whose_rows_are_gone_fails_and_says_so() {
    let cases = [
        ("", 1..2, "server 1 replaces a lost server, whose rows are gone: no other server has a copy"),
        (
            "--replicas 2",
            0..2,
            "server 0 replaces a lost server, whose rows are gone: the copy on server 1 was lost too",
        ),
        ("--fall-back", 0..1, "the job has no checkpoint to fall back to"),
    ];
    side_by_side(cases, |(options, victims, cause)| {
        let (mut job, [worker]) = start(recovering(Transport::Tcp, 1, 3, options));
        let table = worker.sums("sums", None);
        add(&table, 1.0);
        victims.clone().for_each(|rank| job[Server(rank)].kill());
        victims.for_each(|rank| drop(job.add(Server(rank))));
        let error = table.pull(&ids(), &mut [0.0; IDS.end as usize]).unwrap_err();
        assert!(error.kind() == ErrorKind::JobFailed && error.message().contains(cause), "{error}");
        job.expect_failure(&[(Scheduler, 1), (Server(2), 1)], &[cause]);
    });
}

#[test]
fn tables_fall_back_to_the_last_checkpoint_and_every_worker_is_told() {
    side_by_side([(1, 0), (3, 0), (3, 2)], |(servers, victim)| {
        let (mut job, [saver, other]) = start(recovering(Transport::Tcp, 2, servers, "--fall-back"));
        let table = saver.sums("sums", None);
        for name in ["one", "two"] {
            add(&table, 1.0);
            saver.client.save(name).unwrap();
        }
        let later = other.sums("later", None);
        [&table, &later].into_iter().for_each(|table| add(table, 10.0));
        assert_eq!(other.client.fallbacks().unwrap(), [""; 0]);
        restart(&mut job, Server(victim));
        for worker in [&saver, &other] {
            worker.await_log("All tables fall back to checkpoint \"two\"");
            assert_eq!(worker.client.fallbacks().unwrap(), ["two"]);
        }
        add(&table, 100.0);
        expect_sums(&table, 102.0);
        expect_sums(&later, 0.0);
        finish(&mut job, [&saver, &other]);
        assert_eq!(std::fs::read_dir(job.plan.folder.path().join("checkpoints")).unwrap().count(), 2);
    });
}

#[test]
fn a_server_that_is_sent_sigterm_saves_first_and_its_replacement_loses_nothing() {
    side_by_side([("--fall-back", 0), ("--fall-back", 1), ("--replicas 2", 1)], |(options, victim)| {
        let (mut job, [worker]) = start(recovering(Transport::Tcp, 1, 2, options));
        let table = worker.sums("sums", None);
        add(&table, 1.0);
        job[Server(victim)].signal(Signal::SIGTERM);
        job[Server(victim)].expect_exit(143).await_line("with all tables in checkpoint \"sigterm\"");
        worker.await_log("it was sent SIGTERM");
        let push = table.start_push(&ids(), &[10.0; IDS.end as usize]).unwrap();
        job.add(Server(victim));
        push.wait().unwrap();
        expect_sums(&table, 11.0);
        finish(&mut job, [&worker]);
    });
}

#[test]
fn sigterm_to_all_nodes_at_once_leaves_a_checkpoint_that_an_idle_job_does_not_replace() {
    side_by_side(["", "50"], |recovery| {
        let folder = tempfile::tempdir().unwrap();
        let options = format!("--checkpoints {}", folder.path().display());
        let begin = || start(serving(Transport::Tcp, 1, 3, &options).set("PS_RECOVERY_TIMEOUT", recovery));
        for writes in [true, false] {
            let (mut job, [worker]) = begin();
            let table = worker.sums("sums", None);
            if writes {
                add(&table, 7.0);
            }
            let nodes = [Server(2), Server(1), Server(0), Scheduler];
            nodes.iter().for_each(|&node| job[node].signal(Signal::SIGTERM));
            drop(worker.node.step_down("it was sent SIGTERM"));
            nodes[..3].iter().for_each(|&node| _ = job[node].expect_exit(143));
            job[Scheduler].await_end();
        }
        let (mut job, [worker]) = begin();
        worker.client.load("sigterm").unwrap();
        expect_sums(&worker.sums("sums", None), 7.0);
        finish(&mut job, [&worker]);
    });
}

#[test]
fn every_node_logs_that_a_replacement_starts_empty_and_a_worker_hears_of_it() {
    let (mut job, [worker]): (_, [Worker; 1]) = start(recovering(Transport::Tcp, 1, 2, ""));
    let (sender, heard) = std::sync::mpsc::channel();
    worker
        .node
        .job()
        .unwrap()
        .on_change(move |change| sender.send((change.kind, change.node, change.incarnation)).unwrap())
        .unwrap();
    restart(&mut job, Server(1));
    let server = NodeId::new(Role::Server, 1);
    assert_eq!(
        heard.iter().take(2).collect::<Vec<_>>(),
        [(ChangeKind::Lost, server, 1), (ChangeKind::Replaced, server, 2)]
    );
    worker.await_log("It starts empty");
    [Scheduler, Server(0)].into_iter().for_each(|node| drop(job[node].await_line("It starts empty")));
    finish(&mut job, [&worker]);
    assert_eq!(heard.iter().count(), 0, "the end of the job is no change");
}

#[test]
fn a_folder_that_can_take_no_checkpoint_is_named_at_the_start() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let options = format!("--checkpoints {}/below", file.path().display());
    let (mut job, [worker]) = start(serving(Transport::Tcp, 1, 1, &options));
    job[Server(0)].await_line("/below\", also not on SIGTERM: Not a directory");
    finish(&mut job, [&worker]);
}

#[test]
fn more_replicas_than_servers_are_refused() {
    let plan = recovering(Transport::Tcp, 1, 1, "--replicas 2").without(crate::harness::Node::Worker(0));
    let mut job = plan.start();
    drop(Worker::join(&job.plan, None));
    job.expect_failure(&[(Scheduler, 1)], &["2 replicas need as many servers, and the job has 1"]);
}

#[test]
fn a_server_that_is_killed_while_it_saves_on_sigterm_leaves_nobody_paused() {
    let (mut job, [worker]) = start(recovering(Transport::Tcp, 1, 3, "--replicas 2"));
    let table = worker.sums("sums", None);
    add(&table, 1.0);
    job[Server(2)].freeze();
    job[Server(1)].signal(Signal::SIGTERM);
    await_order(&job);
    restart(&mut job, Server(1));
    worker.await_log("has taken the place");
    job[Server(2)].thaw();
    job[Server(1)].await_line(WHOLE);
    add(&table, 10.0);
    expect_sums(&table, 11.0);
    finish(&mut job, [&worker]);
}

#[test]
fn synchronous_workers_stay_in_step_when_every_server_is_lost_in_the_middle_of_one() {
    let (mut job, [ahead, behind, closed]) = start(recovering(Transport::Tcp, 3, 1, "--fall-back"));
    let [first, second] = [&ahead, &behind].map(|worker| worker.sums("steps", Some(0)));
    closed.client.close().unwrap();
    ahead.client.save("empty").unwrap();
    add(&first, 1.0);
    restart(&mut job, Server(0));
    add(&second, 10.0);
    expect_sums(&second, 10.0);
    add(&first, 100.0);
    expect_sums(&second, 10.0);
    add(&second, 1000.0);
    expect_sums(&first, 1110.0);
    finish(&mut job, [&ahead, &behind, &closed]);
}
