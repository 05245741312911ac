//! The worker of the seeded jobs. Each process adds ones to a column of its own, so the sums show every push that it has made.

use std::collections::VecDeque;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use pslite_rs::table::{Client, Optimizer, Spec, Table};
use pslite_rs::{Config, Group, Node, Result};

/// With these and `TRAINER_COLUMN`, the test program is such a worker.
pub const ARGUMENTS: &str = "--exact chaos::a_few_jobs --nocapture";
pub const COLUMNS: usize = 16;
pub const EPOCHS: u64 = 4;
pub const STEPS_PER_EPOCH: u64 = 10;
/// Each step has so many pushes in flight on the table without a bound.
pub const PUSHES_PER_STEP: u64 = 8;
/// While this file exists, the workers do not end their last epoch.
pub const HOLD: &str = "hold";
const ROWS: i64 = 300;

/// Prints the lowest and the highest sum of each column.
fn report(name: &str, table: &Table, ids: &[i64]) -> Result<()> {
    let mut rows = vec![0.0; ids.len() * COLUMNS];
    table.pull(ids, &mut rows)?;
    for column in 0..COLUMNS {
        let sums = || rows.iter().skip(column).step_by(COLUMNS).map(|&sum| sum as u64);
        println!("{name} of column {column}: {} {}", sums().min().unwrap(), sums().max().unwrap());
    }
    Ok(())
}

pub fn train(column: usize) -> Result<()> {
    let node = Node::new();
    node.start(&Config::from_env()?)?;
    println!("joined");
    let (first_epoch, client) = (node.job()?.barriers_passed(Group::WORKERS)?, Client::new(&node)?);
    let spec = Spec::new(COLUMNS, Optimizer::Sum);
    let (free, synchronous) =
        (client.table("free", &spec)?, client.table("synchronous", &spec.staleness(0))?);
    let ids = Vec::from_iter(0..ROWS);
    let ones: Vec<_> = (0..ids.len() * COLUMNS).map(|index| f32::from(index % COLUMNS == column)).collect();
    let (mut step, mut own_steps) = (synchronous.count_steps()?, 0);
    for epoch in first_epoch..EPOCHS {
        while step < (epoch + 1) * STEPS_PER_EPOCH {
            println!("step {step} begins, after {own_steps} of its own");
            let mut pushes = VecDeque::from([synchronous.start_push(&ids, &ones)?]);
            for _ in 0..PUSHES_PER_STEP {
                pushes.push_back(free.start_push(&ids, &ones)?);
                sleep(Duration::from_millis(1));
            }
            pushes.into_iter().try_for_each(|push| push.wait())?;
            (step, own_steps) = (step + 1, own_steps + 1);
            println!("has made {own_steps} steps");
        }
        if epoch % 2 == 0 {
            client.save("epoch")?;
        }
        while epoch + 1 == EPOCHS && Path::new(HOLD).exists() {
            sleep(Duration::from_millis(5));
        }
        node.barrier(Group::WORKERS)?;
    }
    report("pushes", &free, &ids)?;
    report("steps", &synchronous, &ids)?;
    client.close()?;
    node.finalize()
}
