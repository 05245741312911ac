//! Control messages. The order of variants and fields is the format: changing it needs a new version.

mod handshake;
mod messages;
mod rdma;
mod record;
mod roster;

pub(crate) use handshake::{Answer, Credential, FlowId, Greeting, Join, LinkRequest, Witness, refusal};
pub(crate) use messages::{Activity, BarrierKind, ControlMessage, ToMember, ToScheduler, Usage};
pub(crate) use rdma::{GidKind, PortOffer, RailOffer, RailStep, StagingOffer};
pub(crate) use record::{Record, Rounds, Snapshot};
pub(crate) use roster::{
    Fingerprint, Holder, Incarnation, ListenAddresses, Policy, Process, Roster, Slot, SlotState, UnixAddress,
};
