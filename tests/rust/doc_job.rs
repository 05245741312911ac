// Runs the examples in the API's documentation, which include this file.

use std::collections::HashMap;
use std::net::TcpListener;

use pslite_rs::{Config, ErrorKind, Node, Options, Pairs, Result, Role, Server, Worker};

/// Runs a scheduler, a server and a worker, each on a thread.
pub fn run_nodes(run: impl Fn(&Config) -> Result<()> + Sync) {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
    std::thread::scope(|scope| {
        for role in ["scheduler", "server", "worker"] {
            let settings = [
                ("DMLC_ROLE", role),
                ("DMLC_NUM_WORKER", "1"),
                ("DMLC_NUM_SERVER", "1"),
                ("DMLC_PS_ROOT_URI", "127.0.0.1"),
                ("DMLC_PS_ROOT_PORT", &port),
            ];
            let (config, run) = (Config::from_pairs(settings).unwrap(), &run);
            scope.spawn(move || run(&config).unwrap());
        }
    });
}

type Part = fn(&Node) -> Result<()>;

pub fn run_job(serve: Part, work: Part) {
    run_nodes(|config| {
        let node = Node::new();
        node.start(config)?;
        match config.role() {
            Role::Scheduler => node.finalize(),
            Role::Server => serve(&node),
            Role::Worker => work(&node),
        }
    });
}

/// The other side of the example of `Worker`.
pub fn serve_rows(node: &Node) -> Result<()> {
    let mut rows = HashMap::<_, Vec<f32>>::new();
    Server::<f32>::new(node, 0)?.set_handler(move |request, responder| {
        let Pairs { keys, vals, .. } = request.pairs();
        rows.extend(keys.iter().copied().zip(vals.chunks(3).map(Vec::from)));
        let reply: Vec<_> = keys.iter().flat_map(|key| rows[key].clone()).collect();
        responder.respond(&request.origin(), Pairs::new(keys, &reply)).unwrap();
    });
    node.finalize()
}

/// The other side of the example of `Server`.
pub fn check_sums(node: &Node) -> Result<()> {
    let (worker, options) = (Worker::<f32>::new(node, 0, 0)?, Options::default());
    worker.push(Pairs::new(&[1, 1], &[2.0, 3.0]), options)?;
    let refusal = worker.push(Pairs::new(&[1], &[2.0, 3.0]), options).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Rejected);
    let mut sums = [9.0; 2];
    worker.pull(&[1, 2], &mut sums, &mut [], options)?;
    assert_eq!(sums, [5.0, 0.0]);
    node.finalize()
}
