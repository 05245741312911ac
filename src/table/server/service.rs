//! Puts a server's parts together.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use super::catalog::Catalog;
use super::coordinator::Coordinator;
use super::copy::{self, Fetcher};
use super::departures;
use super::executor::Executor;
use super::gate::Gate;
use super::gauges::Gauges;
use super::journal::Journal;
use super::participant::Participant;
use super::request::RowsRequest;
use super::servers::Servers;
use crate::table::checkpoint::Folder;
use crate::table::keys::Partition;
use crate::table::protocol::{CALLS_APP, Call, ORDERS_APP, ROWS_APP, Standing};
use crate::table::rpc::{self, RpcClient};
use crate::table::store::Budget;
use crate::table::support::{misuse, refusal};
use crate::{ErrorKind, Group, Job, MemberState, Node, NodeId, Result, Role, SimpleApp};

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
    /// On how many servers each row is kept. The default is 1. Only that of server 0 counts, as for `fall_back`.
    pub replicas: NonZeroUsize,
    /// Whether the job goes back to its last checkpoint when rows are gone. By default it fails.
    pub fall_back: bool,
}

impl Default for ServerOptions {
    fn default() -> Self {
        Self {
            checkpoints: "checkpoints".into(),
            memory_limit: None,
            threads: None,
            replicas: NonZeroUsize::MIN,
            fall_back: false,
        }
    }
}

/// Keeps this server's share of every table that workers open. Every server of the job needs one.
///
/// Like any app that only serves, it goes on after it is dropped, until its node is. [`close`](Self::close) ends it at once.
pub struct Server {
    /// Those that take commands. Only server 0 has the coordinator's.
    apps: Vec<SimpleApp>,
    rows: crate::Server<f32>,
    coordinator: RpcClient,
    job: Job,
}

impl Server {
    /// Starts serving on a node that has started. In a replacement, it returns once the rows are back.
    ///
    /// # Errors
    ///
    /// If the node is no server or has one of these already, or the job has fewer servers than replicas. Also if it replaces a
    /// server whose rows are gone, which fails the job.
    pub fn new(node: &Node, options: &ServerOptions) -> Result<Self> {
        let (identity, job, replicas) = (node.identity()?, node.job()?, options.replicas.get());
        let (id, is_replacement) = (identity.id, identity.is_recovery);
        if id.role() != Role::Server {
            return Err(misuse(format_args!("only a server can keep tables, and this node is {id}")));
        }
        if replicas > identity.servers as usize {
            let servers = identity.servers;
            return Err(misuse(format_args!(
                "{replicas} replicas need as many servers, and the job has {servers}"
            )));
        }
        let threads = options.threads.or(std::thread::available_parallelism().ok()).map_or(1, usize::from);
        let (threads, partition) = (threads.min(MOST_THREADS), Partition::new(identity.servers));
        let (folder, rows) = (Folder::new(&options.checkpoints)?, crate::Server::new(node, ROWS_APP)?);
        let executor = Executor::new(rows.responder(), threads)?;
        let mut workers = vec![Standing::Absent; identity.max_workers as usize];
        node.members(Group::WORKERS)?
            .iter()
            .filter(|worker| is_replacement || worker.rank() < identity.workers)
            .for_each(|worker| workers[worker.rank() as usize] = Standing::Active);
        let catalog = Arc::new(Catalog::new(
            workers,
            is_replacement,
            Budget::new(options.memory_limit),
            executor,
            Gauges::new(node)?,
        ));
        let gate = Arc::new(Gate::new(catalog.clone(), identity.workers as usize, is_replacement));
        departures::follow(&job, identity.is_elastic, &gate)?;
        serve_rows(&rows, threads.min(catalog.workers()), gate.clone(), partition)?;

        let mut participant = Participant {
            rank: id.rank() as usize,
            incarnation: identity.incarnation,
            partition,
            folder: folder.clone(),
            gate,
            catalog: catalog.clone(),
            fetcher: is_replacement.then(|| Fetcher::new(node, partition)).transpose()?,
            staged: None,
        };
        let mut apps = vec![rpc::serve(node, ORDERS_APP, move |_, order| participant.obey(order))?];
        if identity.recovers {
            apps.push(copy::serve(node, catalog.clone(), partition)?);
        }
        if id.rank() == 0 {
            if (replicas > 1 || options.fall_back) && !identity.recovers {
                job.warn_all("replicas and --fall-back are of no use without PS_RECOVERY_TIMEOUT, since a lost server fails this job");
            }
            let journal = (options.fall_back && identity.recovers)
                .then(|| Journal::new(&folder, identity.job, job.clone()));
            journal.iter().filter(|_| !is_replacement).try_for_each(Journal::create)?;
            let servers = Servers::new(RpcClient::new(node, ORDERS_APP)?);
            let mut coordinator =
                Coordinator::new(servers, (identity, job.clone()), replicas, (folder, journal), catalog);
            apps.insert(
                0,
                rpc::serve(node, CALLS_APP, move |caller, call| coordinator.answer(caller, &call))?,
            );
        }
        let server = Self { apps, rows, coordinator: RpcClient::new(node, CALLS_APP)?, job };
        if is_replacement {
            let restored = server.coordinator.call::<()>(NodeId::new(Role::Server, 0), &Call::Restore);
            restored.inspect_err(|error| {
                if error.kind() == ErrorKind::Rejected {
                    node.fail(error.message())
                }
            })?;
        }
        Ok(server)
    }

    /// Has all servers write the checkpoint [`LAST_CHECKPOINT`](crate::table::LAST_CHECKPOINT), because this one is about to
    /// end. Returns false if no worker has written to a table, and so nothing was saved.
    ///
    /// In a job that waits for replacements, the servers then take no more requests until this one's has come. So call
    /// [`Node::step_down`] next.
    ///
    /// # Errors
    ///
    /// If a server cannot write, or has gone.
    pub fn retire(&self) -> Result<bool> {
        let are_all_there = || {
            let mut members = self.job.membership()?.into_iter();
            let gone = members
                .find(|member| member.id.role() == Role::Server && member.state != MemberState::Present);
            gone.map_or(Ok(()), |gone| {
                Err(refusal(format_args!("a checkpoint needs {}, which has gone", gone.id)))
            })
        };
        are_all_there()?;
        Ok(self
            .coordinator
            .call_while(NodeId::new(Role::Server, 0), &Call::Retire, Some(&are_all_there))?
            .remove(0))
    }

    /// Stops serving, and frees the rows.
    pub fn close(self) {
        self.apps.into_iter().for_each(SimpleApp::close);
        self.rows.close();
    }
}

fn serve_rows(
    rows: &crate::Server<f32>,
    threads: usize,
    gate: Arc<Gate>,
    partition: Partition,
) -> Result<()> {
    rows.set_concurrent_handler(threads, move |received, responder| {
        let origin = received.origin();
        match RowsRequest::new(received, partition) {
            Some(request) => gate.pass(request),
            None => responder
                .reject(&origin, "this app id is that of tables, and the request is none of theirs")
                .expect("no handler runs in a forked child"),
        }
    })
}
