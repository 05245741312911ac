// Runs the examples in the API's documentation, which include this file. Each brings its own imports.

/// Runs a scheduler, a server and a worker, each on a thread.
fn run_nodes(run: impl Fn(&pslite_rs::Config) -> pslite_rs::Result<()> + Sync) {
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
    std::thread::scope(|scope| {
        for role in ["scheduler", "server", "worker"] {
            let settings = [
                ("DMLC_ROLE", role),
                ("DMLC_NUM_WORKER", "1"),
                ("DMLC_NUM_SERVER", "1"),
                ("DMLC_PS_ROOT_URI", "127.0.0.1"),
                ("DMLC_PS_ROOT_PORT", &port),
            ];
            let (config, run) = (pslite_rs::Config::from_pairs(settings).unwrap(), &run);
            scope.spawn(move || run(&config).unwrap());
        }
    });
}

type Part = fn(&Node) -> Result<()>;

fn run_job(serve: Part, work: Part) {
    run_nodes(|config| {
        let node = Node::new();
        node.start(config)?;
        match config.role() {
            pslite_rs::Role::Scheduler => node.finalize(),
            pslite_rs::Role::Server => serve(&node),
            pslite_rs::Role::Worker => work(&node),
        }
    });
}

/// The other side of the example of `Worker`.
fn serve_rows(node: &Node) -> Result<()> {
    let mut rows = std::collections::HashMap::<_, Vec<f32>>::new();
    pslite_rs::Server::<f32>::new(node, 0)?.set_handler(move |request, responder| {
        let pslite_rs::Pairs { keys, vals, .. } = request.pairs();
        rows.extend(keys.iter().copied().zip(vals.chunks(3).map(Vec::from)));
        let reply: Vec<_> = keys.iter().flat_map(|key| rows[key].clone()).collect();
        responder.respond(&request.origin(), pslite_rs::Pairs::new(keys, &reply)).unwrap();
    });
    node.finalize()
}

/// The other side of the example of `Server`.
fn check_sums(node: &Node) -> Result<()> {
    let (worker, options) = (pslite_rs::Worker::<f32>::new(node, 0, 0)?, pslite_rs::Options::default());
    worker.push(pslite_rs::Pairs::new(&[1, 1], &[2.0, 3.0]), options)?;
    let refusal = worker.push(pslite_rs::Pairs::new(&[1], &[2.0, 3.0]), options).unwrap_err();
    assert_eq!(refusal.kind(), pslite_rs::ErrorKind::Rejected);
    let mut sums = [9.0; 2];
    worker.pull(&[1, 2], &mut sums, &mut [], options)?;
    assert_eq!(sums, [5.0, 0.0]);
    node.finalize()
}
