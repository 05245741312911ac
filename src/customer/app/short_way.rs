//! Sending a push or pull that is small both ways, all in host memory, and for one server.

use super::customer::Customer;
use super::issue::{is_copied, urgency_of_request};
use super::submission::Submission;
use super::task::{AskedKeys, Caller, DataTask, PushTask};
use crate::backend::{FollowUp, SmallLink};
use crate::base::config::Role;
use crate::base::error::Result;
use crate::base::id::NodeId;
use crate::customer::request::join::Slicing;
use crate::customer::request::slice::{Share, check, slice_if_single};
use crate::customer::request::{Single, SlotState, Task};
use crate::customer::router::{JobView, Router};
use crate::gpu::ReadyTokens;
use crate::memory::{Place, PoolBox};
use crate::message::SMALL_BYTES;
use crate::wire::frame::{Meta, SmallFrame};

/// The server of such a request, and its link.
pub(crate) struct ShortWay<'a> {
    customer: &'a Customer,
    job_view: &'a JobView,
    link: &'a dyn SmallLink<Router>,
    server: NodeId,
    share: Share<'a>,
}

impl<'a> ShortWay<'a> {
    /// `None` for any other request, and for one that has to wait for room or is wrong.
    #[inline(always)]
    pub fn of(customer: &'a Customer, submission: &Submission<'a>) -> Option<Self> {
        let (router, Submission { pairs, value_type, output, .. }) = (&*customer.router, *submission);
        let is_small = submission.slices.is_none()
            && is_copied(&pairs.content(), ReadyTokens::of(pairs.ready))
            && output.is_none_or(|output| output.len() <= SMALL_BYTES && output.is_plain());
        let job_view = router.job_view().filter(|_| is_small && !pairs.keys.is_empty())?;
        submission.check(job_view.me.role()).ok()?;
        check(pairs, value_type.bytes).ok()?;
        let (rank, share) = slice_if_single(pairs, value_type.bytes, job_view.owners?)?;
        let server = NodeId::new(Role::Server, rank);
        let link = router.small_link(job_view, server, share.content().total())?;
        Some(Self { customer, job_view, link, server, share })
    }

    /// Sends the submission that this was made of, and returns its timestamp. The caller is made in its final place, and
    /// has no inputs of its own. `must_be_kept` is what [`Caller::must_be_kept`] would say.
    ///
    /// # Safety
    /// The submission's arrays stay valid for as long as [`submit`](super::submit) requires.
    #[inline(always)]
    pub unsafe fn send<C: Caller>(
        self,
        submission: &Submission<'_>,
        must_be_kept: bool,
        caller: impl FnOnce() -> C,
    ) -> Result<i32> {
        let (Submission { operation, has_callback, .. }, keys) = (*submission, self.share.keys);
        // Made before any call, across which each field would have to be saved.
        let meta = Meta {
            stream: self.customer.endpoint.stream,
            request: true,
            ..submission.meta(self.share, true)
        };
        let mut frame = SmallFrame::new(&meta, self.share.content().host);
        let pool = &self.customer.router.memory.pool;
        // A caller that no task takes still outlasts the copy, and the table's lock.
        let task = if operation.pulls() {
            let place = Place::new(pool)?;
            let (keys, slicing, shape) = (AskedKeys::of(keys), Slicing::InOrder, submission.shape());
            let output_start = submission.output_start();
            let task = place.fill(DataTask { keys, slicing, shape, output_start, caller: caller() });
            Some(task.unsize(|task| task as &mut dyn Task))
        } else if has_callback || must_be_kept {
            Some(Place::new(pool)?.fill(PushTask(caller())).unsize(|task| task as &mut dyn Task))
        } else {
            None
        };
        self.issue(submission, task, &mut frame)
    }

    /// Enters the request and copies its message to the link. The table is locked meanwhile, so the request needs no hold.
    #[inline(always)]
    fn issue(
        self,
        &Submission { operation, has_callback, .. }: &Submission<'_>,
        task: Option<PoolBox<dyn Task>>,
        frame: &mut SmallFrame<'_>,
    ) -> Result<i32> {
        let Self { customer: Customer { router, endpoint, .. }, job_view, link, server, share } = self;
        let (pushes, pulls, first_key, key_count) =
            (operation.pushes(), operation.pulls(), share.keys[0], share.keys.len() as u16);
        let single = move |task| Single { server, pushes, pulls, has_callback, key_count, first_key, task };
        // Made after `task`, so that on an error the task is dropped without the lock.
        let mut table = endpoint.table.lock();
        router.job.check_request(|| single(None).purpose(), [server])?;
        let drawn = table.draw();
        frame.set_timestamp(drawn.timestamp);
        let follow_up = link.queue(frame)?;
        let completions = &endpoint.completions;
        let must_expect =
            has_callback && completions.owe_callback(&mut table) && completions.begin_expecting();
        table.fill(
            drawn,
            #[inline(always)]
            move || SlotState::Single(single(task)),
        );
        router.memory.pool.count_growth(drawn.has_grown);
        // Once the table is unlocked the callback may run, and free the customer and its node.
        let keeper =
            (has_callback && (must_expect || follow_up != FollowUp::Nothing)).then(|| router.clone());
        let router: &Router = router;
        drop(table);
        if must_expect {
            job_view.backend.expect_more();
        }
        if follow_up != FollowUp::Nothing {
            link.follow_up(router, follow_up, urgency_of_request());
        }
        drop(keeper);
        Ok(drawn.timestamp)
    }
}
