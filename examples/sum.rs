//! Each worker adds its rank plus one to a key, and prints the total. Run it with
//!
//! ```sh
//! cargo build --example sum && tests/local.sh 1 3 target/debug/examples/sum
//! ```

use std::process::ExitCode;

use pslite_rs::{Config, Group, Key, Node, Operation, Options, Pairs, Result, Role, Server, Worker};

const APP: i32 = 0;
const KEYS: [Key; 1] = [7];

fn serve(node: &Node) -> Result<()> {
    let server = Server::<f32>::new(node, APP)?;
    let mut total = [0.0];
    server.set_handler(move |request, responder| {
        total[0] += request.pairs().vals.iter().sum::<f32>();
        let reply = match request.origin().operation() {
            Operation::Push => Pairs::new(&[], &[]),
            Operation::Pull | Operation::PushPull => Pairs::new(&KEYS, &total),
        };
        if let Err(error) = responder.respond(&request.origin(), reply) {
            eprintln!("sum: {error}");
        }
    });
    // Serves until every worker has finalized.
    node.finalize()
}

fn work(node: &Node, share: f32) -> Result<()> {
    let worker = Worker::<f32>::new(node, APP, 0)?;
    let mut total = [0.0];
    worker.push(Pairs::new(&KEYS, &[share]), Options::default())?;
    node.barrier(Group::WORKERS)?;
    worker.pull(&KEYS, &mut total, &mut [], Options::default())?;
    println!("total {}", total[0]);
    node.finalize()
}

fn run() -> Result<()> {
    let (config, node) = (Config::from_env()?, Node::new());
    let me = node.start(&config)?;
    match config.role() {
        Role::Scheduler => node.finalize(),
        Role::Server => serve(&node),
        Role::Worker => work(&node, me.id.rank() as f32 + 1.0),
    }
}

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("sum: {error}");
            ExitCode::FAILURE
        }
    }
}
