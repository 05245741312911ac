//! Warns of a server that gets far more than its share of the keys.
//!
//! No node knows that by itself, since workers that each favour another server make a balanced job. So a worker whose own
//! keys are skewed asks the scheduler for the servers' counts. A job whose workers all spread their keys is never asked.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use crate::backend::NodeContext;
use crate::base::config::{Config, Role, TransportChoice};
use crate::base::id::NodeId;
use crate::base::pacing::Pacing;
use crate::diag::metrics::Skew;
use crate::postoffice::job_status::JobStatus;

/// Each question makes every node report, so in a large job only the workers of the first ranks ask.
const ASKING_WORKERS: u32 = 4;
/// A program may fill one server after another at its start.
const FIRST_QUESTION_AFTER: Duration = Duration::from_secs(10);
/// Above the second that the nodes have for their reports. A node that leaves waits for the answer.
const ANSWER_LIMIT: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(in crate::postoffice) struct SkewWatch {
    /// Since when this worker's own keys have been skewed.
    since: Option<Duration>,
    questions: Pacing,
    /// This worker's keys at its last question. Without new ones, it does not ask again.
    keys_asked_at: u64,
    has_warned: Arc<AtomicBool>,
}

impl SkewWatch {
    /// It allocates only for a question.
    pub fn tick(&mut self, node: &Arc<NodeContext>, me: NodeId, now: Duration) {
        // ps-lite's own protocol has no status.
        let can_ask = node.config.transport != TransportChoice::Zmq;
        if !can_ask
            || me.role() != Role::Worker
            || me.rank() >= ASKING_WORKERS
            || self.has_warned.load(Relaxed)
        {
            return;
        }
        let servers = (0..node.config.num_servers).map(|rank| NodeId::new(Role::Server, rank));
        let Some(own) = Skew::among(servers.filter_map(|id| Some((id, node.peers.get(id)?.sent.keys()))))
        else {
            self.since = None;
            return;
        };
        let lasted = now - *self.since.get_or_insert(now);
        if own.all_keys > self.keys_asked_at && self.questions.is_due(Some(FIRST_QUESTION_AFTER), lasted) {
            self.keys_asked_at = own.all_keys;
            self.ask(node);
        }
    }

    /// Advice is no reason to fail a job, so a question that cannot be asked or gets no answer is left for the next.
    fn ask(&self, node: &Arc<NodeContext>) {
        let Config { root_host, root_port, token, .. } = node.config.clone();
        let (log, has_warned) = (node.log.clone(), self.has_warned.clone());
        let _ = node.spawn("ps-skew", move || {
            let status = JobStatus::inquire(&root_host, root_port, token.as_ref(), ANSWER_LIMIT, |_| ());
            if let Some(skew) = status.ok().and_then(|status| status.skew())
                && !has_warned.swap(true, Relaxed)
            {
                log.warn(skew);
            }
        });
    }
}
