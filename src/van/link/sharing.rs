//! CUDA IPC. A sender offers values where they are. The receiver's GPU copies them if they are bound for a GPU, and
//! otherwise it declines, and they are staged. So a node that has no GPU memory never loads CUDA.

use super::Link;
use crate::backend::Sink;
use crate::gpu::{Block, MAX_EXPORTS, Path, Setback};
use crate::memory::GpuSpan;
use crate::transport::pipe::Pipe;
use crate::van::Van;
use crate::van::arrivals::Arrivals;
use crate::wire::Malformed;
use crate::wire::frame::{Frame, Way};

impl Link {
    pub fn is_on_this_host(&self) -> bool {
        self.pipe().and_then(Pipe::as_shm).is_some()
    }

    pub(super) fn announce(&self, frame: &Frame) {
        self.sender.with_outbox(|outbox| outbox.stage(frame));
    }

    fn revoke(&self, block: Block) {
        self.announce(&Frame::Revoke { block: block.id });
    }

    /// Exports the block of these values unless the peer has it, or says why they are staged.
    pub fn share(&self, van: &Van, vals: GpuSpan) -> Result<Way, Path> {
        if !van.memory.gpu.settings().allows_ipc {
            return Err(Path::SwitchedOff);
        }
        let (block, mut exports) =
            (crate::gpu::plain_block(vals).ok_or(Path::Allocator)?, self.exports.lock());
        if exports.get(&block).is_none() {
            // First, since the peer cannot map a block while it has an earlier one at its addresses.
            exports.remove_under(&block, |old| self.revoke(old));
            if exports.len() >= MAX_EXPORTS {
                van.memory
                    .gpu
                    .complain(Setback::Ipc, format_args!("a link has {MAX_EXPORTS} allocations already"));
                return Err(Path::Refused);
            }
            let handle = block.export().map_err(|error| van.memory.gpu.complain(Setback::Ipc, error));
            if let Ok(handle) = handle {
                let (start, len) = (block.start as u64, block.len as u64);
                self.announce(&Frame::Export { block: block.id, start, len, handle });
            }
            exports.insert(block, handle.is_ok());
        }
        let way = Way::Ipc { block: block.id, address: vals.start as u64 };
        exports.get(&block).filter(|&&is_exported| is_exported).map(|_| way).ok_or(Path::Refused)
    }

    pub(super) fn send_declined(&self, van: &Van, loan: u64, why: u8) -> Result<(), Malformed> {
        let why = Path::staged(why).ok_or_else(|| Malformed(format!("{why} is no reason to decline")))?;
        if let Some(bytes) =
            self.sender.with_outbox(|outbox| outbox.decline(loan, |loan| loan.shared_bytes().is_some()))
        {
            van.memory
                .gpu
                .tally
                .count(why, bytes.ok_or_else(|| Malformed(format!("loan {loan} cannot be declined")))?);
        }
        Ok(())
    }

    /// The peer's mapping keeps the pages of a block that the program has freed.
    pub fn revoke_freed(&self) {
        self.exports.lock().remove_freed(|block| self.revoke(block));
    }

    /// Takes or declines each new offer. It runs under the receiver's lock.
    pub(super) fn answer_ipc_offers(&self, van: &Van, sink: &impl Sink, arrivals: &mut Arrivals) {
        let (memory, is_own) =
            (&van.memory.gpu, || self.pipe().and_then(Pipe::as_shm).is_some_and(|pipe| pipe.is_own_process));
        arrivals.answer_ipc_offers(
            |message, may_move| sink.prepare(message, may_move),
            |imports, loan, from, into| {
                let import = match into {
                    None => Err(Path::HostPeer),
                    Some(_) if !memory.settings().allows_ipc => Err(Path::SwitchedOff),
                    Some(into) => imports.open(from, into.gpu, is_own(), memory),
                };
                import.inspect_err(|&why| self.announce(&Frame::Decline { loan, why: why as u8 }))
            },
        );
    }
}
