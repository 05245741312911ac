//! The control plane: joining, barriers, liveness and leaving. The rules are the state machines of [`state`]. The rest
//! gives them a clock, a backend and a thread of their own, so that a slow handler never looks like a death.

mod changes;
mod control_plane;
mod control_thread;
mod coordinator;
pub(crate) mod descriptors;
mod failure;
mod job_status;
mod leaving;
mod machines;
mod neighbours;
mod peer_ends;
mod procfs;
mod reports;
pub(crate) mod state;
mod uplink;
mod usage;

pub(crate) use changes::is_hearing_change;
pub use changes::{Change, ChangeKind, Changes, Member, MemberState};
pub(crate) use control_plane::ControlPlane;
pub(crate) use coordinator::FailureHook;
pub use job_status::JobStatus;
pub(crate) use leaving::Haste;
