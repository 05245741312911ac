//! Puts a server's parts together.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use super::catalog::Catalog;
use super::coordinator::Coordinator;
use super::executor::Executor;
use super::gate::Gate;
use super::participant::Participant;
use super::request::RowsRequest;
use crate::table::checkpoint::Folder;
use crate::table::keys::Partition;
use crate::table::protocol::{Action, CALLS_APP, ORDERS_APP, ROWS_APP};
use crate::table::rpc::{self, RpcClient};
use crate::table::store::Budget;
use crate::table::support::misuse;
use crate::{Identity, Node, Result, Role, SimpleApp};

/// The library's limit for an app's handlers.
const MOST_THREADS: usize = 256;

/// The settings of a [`Server`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ServerOptions {
    /// The folder of checkpoints, which all servers must share. The default is `checkpoints`, and the first save makes it.
    pub checkpoints: PathBuf,
    /// The bytes that this server's rows may take, with their keys and their optimiser's state. The default is no limit.
    pub memory_limit: Option<u64>,
    /// How many threads one request, or those of several workers, may use. The default is one for each core.
    pub threads: Option<NonZeroUsize>,
}

impl Default for ServerOptions {
    fn default() -> Self {
        Self { checkpoints: "checkpoints".into(), memory_limit: None, threads: None }
    }
}

/// Keeps this server's share of every table that workers open. Every server of the job needs one.
///
/// Like any app that only serves, it goes on after it is dropped, until its node is. [`close`](Self::close) ends it at once.
pub struct Server {
    /// Only server 0 has one.
    coordinator: Option<SimpleApp>,
    participant: SimpleApp,
    rows: crate::Server<f32>,
}

impl Server {
    /// Starts serving on a node that has started.
    ///
    /// # Errors
    ///
    /// If the node is no server or has one of these already, or if it replaces a lost server, whose rows are gone.
    pub fn new(node: &Node, options: &ServerOptions) -> Result<Self> {
        let Identity { id, workers, servers, is_recovery, .. } = node.identity()?;
        if id.role() != Role::Server {
            return Err(misuse(format_args!("only a server can keep tables, and this node is {id}")));
        }
        if is_recovery {
            return Err(misuse(format_args!(
                "{id} replaces a lost server, whose rows are gone. Start the job again, and load a checkpoint"
            )));
        }
        let threads = options.threads.or(std::thread::available_parallelism().ok()).map_or(1, usize::from);
        let (threads, workers) = (threads.min(MOST_THREADS), workers as usize);
        let (folder, rows) = (Folder::new(&options.checkpoints)?, crate::Server::new(node, ROWS_APP)?);
        let executor = Executor::new(rows.responder(), threads)?;
        let catalog = Arc::new(Catalog::new(workers, Budget::new(options.memory_limit), executor));
        let gate = Arc::new(Gate::new(workers));
        serve_rows(&rows, threads.min(workers), gate.clone(), catalog.clone())?;

        let mut participant = Participant {
            rank: id.rank() as usize,
            partition: Partition::new(servers),
            folder: folder.clone(),
            gate,
            catalog: catalog.clone(),
            staged: Vec::new(),
        };
        let participant = rpc::serve(node, ORDERS_APP, move |_, order| participant.obey(order))?;
        let coordinate = || {
            let mut coordinator = Coordinator::new(RpcClient::new(node, ORDERS_APP)?, folder, catalog);
            rpc::serve(node, CALLS_APP, move |caller, call| coordinator.answer(caller, call))
        };
        Ok(Self { coordinator: (id.rank() == 0).then(coordinate).transpose()?, participant, rows })
    }

    /// Stops serving, and frees the rows.
    pub fn close(self) {
        self.coordinator.into_iter().chain([self.participant]).for_each(SimpleApp::close);
        self.rows.close();
    }
}

fn serve_rows(
    rows: &crate::Server<f32>,
    threads: usize,
    gate: Arc<Gate>,
    catalog: Arc<Catalog>,
) -> Result<()> {
    rows.set_concurrent_handler(threads, move |received, _| {
        let origin = received.origin();
        match Action::of(origin.options()).filter(|_| origin.sender().role() == Role::Worker) {
            Some((action, table)) => gate
                .pass(RowsRequest { action, table, received, reservation: None }, |next| {
                    catalog.handle(next)
                }),
            None => catalog
                .executor
                .reject(&origin, "this app id is that of tables, and the request is none of theirs"),
        }
    })
}
