//! Commands in JSON whose replies are results.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::support::{lock, refusal};
use crate::{Command, Node, NodeId, Result, SimpleApp, Target};

type Replies = HashMap<i32, Vec<(NodeId, Vec<u8>)>>;

/// How often a wait that may be given up asks whether it is.
const LOOK: Duration = Duration::from_millis(100);

/// The process that has sent a command.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Caller {
    pub id: NodeId,
    pub incarnation: u32,
}

pub(super) struct RpcClient {
    app: SimpleApp,
    replies: Arc<Mutex<Replies>>,
}

impl RpcClient {
    pub fn new(node: &Node, app: i32) -> Result<Self> {
        let (app, replies) = (SimpleApp::new(node, app, 0)?, Arc::<Mutex<Replies>>::default());
        let inbox = replies.clone();
        app.set_response_handler(move |reply| {
            lock(&inbox).entry(reply.timestamp()).or_default().push((reply.sender(), reply.body().into()));
        });
        Ok(Self { app, replies })
    }

    /// Sends bytes, and gives the replies by rank. It waits for them for as long as `is_worthwhile`.
    pub fn exchange(
        &self,
        to: impl Into<Target>,
        request: &[u8],
        is_worthwhile: Option<&dyn Fn() -> Result<()>>,
    ) -> Result<Vec<(NodeId, Vec<u8>)>> {
        let timestamp = self.app.request(0, request, to)?;
        if let Some(check) = is_worthwhile {
            while self.app.wait_timeout(timestamp, LOOK) == Ok(false) {
                check()?;
            }
        }
        let waited = self.app.wait(timestamp);
        let mut replies = lock(&self.replies).remove(&timestamp).unwrap_or_default();
        replies.sort_by_key(|&(sender, _)| sender);
        waited.map(|()| replies)
    }

    /// Waits for every node's answer, and gives them by rank. Of several errors, it gives that of the lowest rank.
    pub fn call<T: DeserializeOwned>(
        &self,
        to: impl Into<Target>,
        request: &impl Serialize,
    ) -> Result<Vec<T>> {
        self.call_while(to, request, None)
    }

    /// [`call`](Self::call) that gives up with the error of `is_worthwhile`.
    pub fn call_while<T: DeserializeOwned>(
        &self,
        to: impl Into<Target>,
        request: &impl Serialize,
        is_worthwhile: Option<&dyn Fn() -> Result<()>>,
    ) -> Result<Vec<T>> {
        let replies = self.exchange(to, &serde_json::to_vec(request).map_err(refusal)?, is_worthwhile)?;
        let decode = |(sender, body): (NodeId, Vec<u8>)| {
            let answer: std::result::Result<T, String> = serde_json::from_slice(&body).map_err(|_| {
                refusal(format_args!(
                    "{sender} has not answered as a server of tables does. Run `pslite serve` there"
                ))
            })?;
            answer.map_err(refusal)
        };
        replies.into_iter().map(decode).collect()
    }
}

/// Has `handle` answer the commands of an [`RpcClient`], one at a time.
pub(super) fn serve<R: DeserializeOwned>(
    node: &Node,
    app: i32,
    mut handle: impl FnMut(Caller, R) -> Result<Value> + Send + 'static,
) -> Result<SimpleApp> {
    let (app, limit) = (SimpleApp::new(node, app, app)?, node.identity()?.max_message_bytes);
    app.set_request_handler(move |command: Command| {
        let request = serde_json::from_slice(command.body())
            .map_err(|cause| refusal(format_args!("the request is not one of this release's: {cause}")));
        let caller = Caller { id: command.sender(), incarnation: command.incarnation() };
        let answer = request.and_then(|request| handle(caller, request));
        let body = serde_json::to_vec(&answer.map_err(|error| error.to_string())).expect("a value is JSON");
        let answered = match body.len() as u64 {
            bytes if bytes <= limit => command.respond(&body),
            bytes => command.reject(&format!(
                "an answer about tables has {bytes} bytes, which exceeds PS_MAX_MESSAGE_BYTES={limit}"
            )),
        };
        answered.expect("no handler runs in a forked child");
    });
    Ok(app)
}
