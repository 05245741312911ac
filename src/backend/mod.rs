//! The one trait that the van and ZeroMQ implement, and what they share with each other and with the layers above.

mod backlog;
mod context;
mod contract;
pub(crate) mod dial;
mod event;
pub(crate) mod listen;
pub(crate) mod peers;
mod placement;
mod sending;
mod sink;
mod small;
mod threads;

pub(crate) use backlog::{Backlog, Pressure, SMALL_OVERHEAD, weight_of};
pub(crate) use context::NodeContext;
pub(crate) use contract::{Backend, Greeter, LinkStatus, Output, SchedulerDial, TURN};
pub(crate) use event::{ClientEvent, ControlSink, Event, EventQueue, UplinkEvent};
pub(crate) use placement::Placement;
pub(crate) use sending::{Handled, Urgency, check_size};
pub(crate) use sink::{Sink, SpentList};
pub(crate) use small::{FollowUp, Recent, SmallBatch, SmallLink};
pub(crate) use threads::is_io_thread;
