//! Reduces `PS_TRANSPORT` and ps-lite's own transport switches to one choice.

use super::error::{Parsed, Refusal};
use super::reader::Reader;
use super::table::{
    BYTEPS_ENABLE_IPC, DMLC_ENABLE_RDMA, DMLC_ENABLE_UCX, DMLC_LOCAL, DMLC_PS_VAN_TYPE, PS_TRANSPORT,
    PS_ZMQ_WIRE,
};
use super::{TransportChoice, ZmqWire, parse};

pub(super) struct Choice {
    pub transport: TransportChoice,
    pub allows_shm: bool,
    pub allows_rdma: bool,
    pub rdma_required_by: Option<String>,
    pub zmq_wire: ZmqWire,
    pub is_local: bool,
}

/// What one of ps-lite's switches asks for between hosts.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Network {
    Any,
    NoRdma,
    Rdma,
    Fabric,
    Zmq,
}

pub(super) fn choose(reader: &mut Reader) -> Choice {
    let named = reader.get(PS_TRANSPORT, transport);
    // A bad `PS_TRANSPORT` overrides too, or one mistake would be reported as two.
    let overridden = named != Some(TransportChoice::Auto);

    // In order of precedence. All are read even when overridden, so that a typo does not lie in wait.
    let requests = [
        (DMLC_ENABLE_UCX, reader.get(DMLC_ENABLE_UCX, rdma_if_true)),
        (DMLC_ENABLE_RDMA, reader.get(DMLC_ENABLE_RDMA, enable_rdma)),
        (DMLC_PS_VAN_TYPE, reader.get(DMLC_PS_VAN_TYPE, van_type)),
    ];
    let shm_forbidden = reader.get(BYTEPS_ENABLE_IPC, parse::boolean) == Some(false);
    let local = reader.get(DMLC_LOCAL, parse::boolean) == Some(true);
    let zmq_wire = reader.get(PS_ZMQ_WIRE, zmq_wire).unwrap_or(ZmqWire::Dmlc);
    let only = |transport| {
        let (allows_shm, allows_rdma) =
            (transport == TransportChoice::Shm, transport == TransportChoice::Rdma);
        Choice { transport, allows_shm, allows_rdma, rdma_required_by: None, zmq_wire, is_local: local }
    };
    if overridden {
        return only(named.unwrap_or(TransportChoice::Auto));
    }

    let asking_for = |network| requests.iter().find(|(_, request)| *request == Some(network));
    if reader.text(PS_ZMQ_WIRE).is_some() {
        if let Some((setting, _)) = asking_for(Network::Rdma) {
            reader.warn(
                setting,
                "is ignored, since PS_ZMQ_WIRE is set. Stock nodes that use RDMA cannot be mixed with these",
            );
        }
        return only(TransportChoice::Zmq);
    }
    if asking_for(Network::Zmq).is_some() && asking_for(Network::Rdma).is_none() {
        let remark = "chooses ps-lite's own protocol. Once every node has pslite_rs, unset it: the native transports are faster";
        reader.warn(DMLC_PS_VAN_TYPE, remark);
        return only(TransportChoice::Zmq);
    }
    let rdma_required_by = asking_for(Network::Rdma).map(|(setting, _)| {
        format!("{}={}", setting.name, reader.text(setting).unwrap_or_default().to_ascii_lowercase())
    });
    let fabric = asking_for(Network::Fabric);
    if let (Some((setting, _)), None) = (fabric, &rdma_required_by) {
        reader.warn(setting, "asks for EFA, which is not supported: the transport is chosen as usual");
    }

    // ps-lite looks at `DMLC_LOCAL` only on its default transport.
    let local = local && rdma_required_by.is_none() && fabric.is_none() && !shm_forbidden;
    let allows_rdma = !local && (rdma_required_by.is_some() || asking_for(Network::NoRdma).is_none());
    let transport = if local { TransportChoice::Shm } else { TransportChoice::Auto };
    Choice { transport, allows_shm: !shm_forbidden, allows_rdma, rdma_required_by, zmq_wire, is_local: local }
}

fn transport(text: &str) -> Parsed<TransportChoice> {
    match text.to_ascii_lowercase().as_str() {
        "auto" => Ok(TransportChoice::Auto),
        "shm" => Ok(TransportChoice::Shm),
        "tcp" => Ok(TransportChoice::Tcp),
        "rdma" => Ok(TransportChoice::Rdma),
        "zmq" => Ok(TransportChoice::Zmq),
        _ => Err(Refusal::Invalid),
    }
}

fn rdma_if_true(text: &str) -> Parsed<Network> {
    Ok(if parse::boolean(text)? { Network::Rdma } else { Network::Any })
}

fn enable_rdma(text: &str) -> Parsed<Network> {
    match text.to_ascii_lowercase().as_str() {
        "ibverbs" | "ucx" | "multivan" => Ok(Network::Rdma),
        "fabric" => Ok(Network::Fabric),
        // Here the word means "no RDMA", and says nothing of the wire format.
        "zmq" => Ok(Network::NoRdma),
        _ => Ok(if parse::boolean(text)? { Network::Rdma } else { Network::NoRdma }),
    }
}

fn van_type(text: &str) -> Parsed<Network> {
    match text.to_ascii_lowercase().as_str() {
        "ibverbs" => Ok(Network::Rdma),
        "zmq" => Ok(Network::Zmq),
        "p3" => Ok(Network::Any),
        _ => Err(Refusal::Invalid),
    }
}

fn zmq_wire(text: &str) -> Parsed<ZmqWire> {
    let name = text.to_ascii_lowercase().replace('_', "-");
    ZmqWire::ALL.into_iter().find(|wire| wire.to_string() == name).ok_or(Refusal::Invalid)
}
