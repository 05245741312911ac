//! A node's log, taken by a callback.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use pslite_rs::log::Level;
use pslite_rs::{ErrorKind, JobStatus};
use serde_json::Value;

use crate::job::Job;

#[test]
fn a_callback_gets_the_records_may_use_its_node_and_goes_with_it() {
    let job = Arc::new(Job::new(1, 1, &[], &[("PS_LOG_FORMAT", "json")]));
    let (own, (tell, told)) = (Arc::downgrade(&job), mpsc::channel());
    job.workers[0].on_log(move |record| {
        assert_eq!(std::thread::current().name(), Some("ps-log"));
        let node = record.node.map(str::to_owned);
        let kept = (record.level, record.job, node, record.message.to_owned(), record.line());
        let links = own.upgrade().map(|job| job.workers[0].links().len());
        tell.send((kept, links)).unwrap();
    });
    job.start_nodes();
    let ((level, id, node, ..), links) =
        told.iter().find(|((.., message, _), _)| message.starts_with("started")).unwrap();
    assert_eq!((level, node.as_deref(), links), (Level::Info, Some("worker 0"), Some(1)));
    assert_eq!(id, Some(JobStatus::query("127.0.0.1", job.port, None, Duration::from_secs(60)).unwrap().job));

    job.servers[0].fail("two\n\"lines\"");
    let ((.., message, line), _) = told.iter().find(|((level, ..), _)| *level == Level::Error).unwrap();
    assert!(message.contains("\"lines\""), "{message}");
    assert_eq!(serde_json::from_str::<Value>(&line).unwrap()["message"], message);
    assert_eq!(job.workers[0].finalize().unwrap_err().kind(), ErrorKind::JobFailed);

    drop(job);
    // This ends only once the callback, which owns the sender, has been dropped.
    told.iter().for_each(drop);
}
