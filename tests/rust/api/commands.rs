use std::sync::{Arc, mpsc};
use std::time::Duration;

use pslite_rs::{ErrorKind, Group, NodeId, Options, Pairs, Role, Server, SimpleApp, Worker};

use crate::job::{Job, WAYS, ZMQ};

#[test]
fn every_node_reaches_every_node() {
    for way in WAYS {
        let job = Job::start(2, 2, way);
        let (heard, replies) = mpsc::channel();
        let make_app = |node| {
            let (app, heard) = (SimpleApp::new(node, 0, 0).unwrap(), heard.clone());
            app.set_request_handler(|command| {
                let body = [command.body(), b"!"].concat();
                command.respond(&body).unwrap();
            });
            app.set_response_handler(move |reply| {
                heard.send((reply.sender(), reply.head(), reply.body().to_vec())).unwrap()
            });
            app
        };
        let apps: Vec<_> = job.nodes().map(make_app).collect();
        // From the scheduler up, so that some links are asked for by the node that does not dial.
        for app in apps.iter().rev() {
            app.wait(app.request(3, b"hello\0", Group::ALL).unwrap()).unwrap();
            let (mut got, mut everyone) =
                (replies.try_iter().collect::<Vec<_>>(), job.scheduler.members(Group::ALL).unwrap());
            got.sort();
            everyone.sort();
            assert_eq!(got, everyone.into_iter().map(|id| (id, 3, b"hello\0!".to_vec())).collect::<Vec<_>>());
        }
        let nobody = apps[0].request(0, b"", NodeId::new(Role::Server, 2)).unwrap_err();
        assert_eq!(
            (nobody.kind(), nobody.message()),
            (ErrorKind::Misuse, "there is no node 12 in a job of 2 workers and 2 servers")
        );
        job.finalize();
    }
}

#[test]
fn a_command_that_needs_a_new_link_arrives_although_its_sender_leaves_at_once() {
    for way in WAYS.into_iter().chain(cfg!(feature = "zmq").then_some(ZMQ)) {
        let job = Job::start(2, 0, way);
        let [sender, receiver] = [0, 1].map(|rank| SimpleApp::new(&job.workers[rank], 0, 0).unwrap());
        let (heard, heads) = mpsc::channel();
        receiver.set_request_handler(move |command| heard.send(command.head()).unwrap());
        sender.request(3, b"", NodeId::new(Role::Worker, 1)).unwrap();
        job.workers[0].leave().unwrap();
        assert_eq!(heads.recv_timeout(Duration::from_secs(50)), Ok(3));
    }
}

#[test]
fn apps_that_are_dropped_as_soon_as_they_have_a_handler_go_on_serving() {
    let job = Job::start_with(1, 1, WAYS[0], &[("PS_STALL_TIMEOUT", "30")]);
    let (heard, heads) = mpsc::channel();
    let note = || {
        let heard = heard.clone();
        move |command: pslite_rs::Command| {
            heard.send(command.head()).unwrap();
            command.respond(b"").unwrap();
        }
    };
    Server::<u8>::new(&job.servers[0], 0)
        .unwrap()
        .set_handler(|request, responder| responder.respond(&request.origin(), Pairs::default()).unwrap());
    SimpleApp::new(&job.scheduler, 0, 0).unwrap().set_request_handler(note());
    Worker::<u8>::new(&job.workers[0], 1, 1).unwrap().commands().set_request_handler(note());

    let worker = Worker::<u8>::new(&job.workers[0], 0, 0).unwrap();
    worker.push(Pairs::new(&[1], &[1]), Options::default()).unwrap();
    worker.wait(worker.commands().request(1, b"", Group::SCHEDULER).unwrap()).unwrap();
    let app = SimpleApp::new(&job.scheduler, 1, 1).unwrap();
    app.wait(app.request(2, b"", Group::WORKERS).unwrap()).unwrap();
    assert_eq!(heads.try_iter().collect::<Vec<_>>(), [1, 2]);
    job.finalize();
}

#[test]
fn a_handler_is_dropped_with_its_app_unless_that_only_serves_a_running_job() {
    let (job, state) = (Job::start(1, 1, WAYS[0]), Arc::new(()));
    let handlers = || Arc::strong_count(&state) - 1;
    let serving = |id| {
        let (app, state) = (SimpleApp::new(&job.servers[0], id, id).unwrap(), state.clone());
        app.set_request_handler(move |_| _ = &state);
        app
    };
    serving(0).close();
    serving(0).request(0, b"", Group::WORKERS).unwrap();
    assert_eq!(handlers(), 0);

    // The second takes the place of the first.
    drop(serving(0));
    drop(serving(0));
    let kept = serving(1);
    assert_eq!(handlers(), 2);
    job.finalize();
    drop(kept);
    assert_eq!(handlers(), 1);
    drop(job);
    assert_eq!(handlers(), 0);
}
