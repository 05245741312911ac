//! The node's place in the job, and whether and to whom it can still send.
//!
//! The types are generic over `S`, the router, because the backend is handed that with every call that may deliver.

mod losses;
mod state;
mod view;
mod warnings;

pub(crate) use losses::Losses;
pub(super) use state::JobState;
pub(crate) use view::JobView;
