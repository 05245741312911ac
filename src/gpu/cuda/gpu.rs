//! One GPU: its primary context, and the library's own streams in it.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use cudarc::driver::sys::{CUcontext, CUdevice, CUdevice_attribute, CUevent, CUstream, CUstream_flags};

use super::default_streams::DefaultStreams;
use super::driver::{Driver, call};
use super::events::EventPool;
use super::flush::{self, Flush};
use crate::base::error::{Error, Result};
use crate::base::sync::Mutex;

/// By their numbers. Each is opened at its first use, since a context takes hundreds of megabytes.
static GPUS: OnceLock<Box<[OnceLock<Gpu>]>> = OnceLock::new();

/// Each has a stream, since a GPU can copy in and out at once.
#[derive(Clone, Copy)]
pub(super) enum Direction {
    In,
    Out,
    Within,
}

/// The threads that are in the driver for one purpose.
#[derive(Default)]
struct Callers {
    inside: AtomicUsize,
    returns: AtomicU64,
    /// The count of returns, and since when a scan for stalls has seen a caller with it.
    seen: Mutex<Option<(u64, Instant)>>,
}

impl Callers {
    /// For how long some have been inside, and none has come back.
    fn waited(&self, now: Instant) -> Option<Duration> {
        let (mut seen, returns) = (self.seen.lock(), self.returns.load(Relaxed));
        let since = seen.filter(|&(earlier, _)| earlier == returns).map_or(now, |(_, since)| since);
        *seen = if self.inside.load(Relaxed) > 0 { Some((returns, since)) } else { None };
        seen.map(|_| now.saturating_duration_since(since))
    }
}

struct Stream {
    raw: CUstream,
    callers: Callers,
}

pub(crate) struct Gpu {
    pub number: u32,
    pub(super) device: CUdevice,
    driver: &'static Driver,
    context: CUcontext,
    streams: [Stream; 3],
    other_callers: Callers,
    default_streams: DefaultStreams,
    events: EventPool,
    flush: Flush,
}

// SAFETY: the driver takes its handles on any thread.
unsafe impl Send for Gpu {}
// SAFETY: the driver takes its handles on several threads at once.
unsafe impl Sync for Gpu {}

impl Gpu {
    /// Checks the number, and makes no context.
    pub(super) fn check_number(number: i32) -> Result<u32> {
        let count = Driver::get()?.gpu_count;
        u32::try_from(number).ok().filter(|&number| (number as usize) < count).ok_or_else(|| {
            Error::misuse(format_args!(
                "CUDA has no device {number}: this process sees {count}. CUDA_VISIBLE_DEVICES numbers them from 0"
            ))
        })
    }

    /// 0 until the driver has been loaded.
    pub fn count() -> usize {
        Driver::loaded().map_or(0, |driver| driver.gpu_count)
    }

    pub fn get(number: u32) -> Result<&'static Self> {
        static OPENING: Mutex<()> = Mutex::new(());
        let driver = Driver::get()?;
        let slot = &GPUS.get_or_init(|| (0..driver.gpu_count).map(|_| OnceLock::new()).collect())
            [Self::check_number(number as i32)? as usize];
        if let Some(gpu) = slot.get() {
            return Ok(gpu);
        }
        let _opening = OPENING.lock();
        slot.get().map_or_else(|| Self::open(driver, number).map(|gpu| slot.get_or_init(|| gpu)), Ok)
    }

    fn open(driver: &'static Driver, number: u32) -> Result<Self> {
        let (mut device, mut context) = (0, null_mut());
        // SAFETY: the outputs are writable.
        driver.beside_captures(|| unsafe {
            call!(cuDeviceGet(&mut device, number as i32))?;
            call!(cuDevicePrimaryCtxRetain(&mut context, device))
        })?;
        driver.in_context(context, || {
            let own = || {
                let raw = new_stream(CUstream_flags::CU_STREAM_NON_BLOCKING)?;
                Ok::<_, Error>(Stream { raw, callers: Callers::default() })
            };
            Ok(Self {
                number,
                device,
                driver,
                context,
                streams: [own()?, own()?, own()?],
                default_streams: DefaultStreams::new(new_stream(CUstream_flags::CU_STREAM_DEFAULT)?),
                other_callers: Callers::default(),
                events: EventPool::new()?,
                flush: Flush::of(|attribute| attribute_of(device, attribute)),
            })
        })
    }

    /// As sysfs names it, if the driver knows it.
    pub fn pci_address(&self) -> Option<String> {
        let mut text = [0u8; 32];
        // SAFETY: the output has that many bytes.
        unsafe { call!(cuDeviceGetPCIBusId(text.as_mut_ptr().cast(), text.len() as i32, self.device)) }
            .ok()?;
        Some(CStr::from_bytes_until_nul(&text).ok()?.to_string_lossy().to_lowercase())
    }

    /// Makes calls in this GPU's context, and leaves the thread's own as it was.
    pub(super) fn enter<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        self.enter_among(&self.other_callers, calls)
    }

    /// As `enter`, for calls that no link waits for. They are never reported as a stall.
    pub(super) fn enter_unwatched<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        self.driver.in_context(self.context, calls)
    }

    fn enter_among<T>(&self, callers: &Callers, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        callers.inside.fetch_add(1, Relaxed);
        let result = self.enter_unwatched(calls);
        callers.returns.fetch_add(1, Relaxed);
        callers.inside.fetch_sub(1, Relaxed);
        result
    }

    pub(super) fn with_default_streams<T>(
        &self,
        calls: impl FnOnce(&DefaultStreams, &EventPool) -> Result<T>,
    ) -> Result<T> {
        self.enter(|| calls(&self.default_streams, &self.events)).map_err(|error| {
            Error::system(format_args!("wait for the default stream of GPU {}", self.number), error)
        })
    }

    /// Makes calls that may wait for one of this GPU's streams, in its context.
    fn use_stream<T>(&self, direction: Direction, calls: impl FnOnce(CUstream) -> Result<T>) -> Result<T> {
        let stream = &self.streams[direction as usize];
        self.enter_among(&stream.callers, || calls(stream.raw))
            .map_err(|error| Error::system(format_args!("copy on GPU {}", self.number), error))
    }

    /// # Safety
    /// Both ranges are where the direction says, and are left to the copy until the result is gone.
    pub(super) unsafe fn copy(
        &'static self,
        direction: Direction,
        into: usize,
        from: usize,
        len: usize,
    ) -> Result<Copying> {
        let host = std::ptr::with_exposed_provenance_mut::<c_void>;
        self.use_stream(direction, |stream| {
            let event = self.events.take()?;
            // SAFETY: as the caller promises. Without its event, a copy is waited for here.
            let started = unsafe {
                match direction {
                    Direction::In => call!(cuMemcpyHtoDAsync_v2(into as u64, host(from), len, stream)),
                    Direction::Out => call!(cuMemcpyDtoHAsync_v2(host(into), from as u64, len, stream)),
                    Direction::Within => call!(cuMemcpyDtoDAsync_v2(into as u64, from as u64, len, stream)),
                }
                .and_then(|()| {
                    let recorded = call!(cuEventRecord(event, stream));
                    if recorded.is_err() {
                        let _ = call!(cuStreamSynchronize(stream));
                    }
                    recorded
                })
            };
            if let Err(error) = started {
                self.events.give_back(event);
                return Err(error);
            }
            Ok(Copying { gpu: self, direction, event })
        })
    }

    pub(super) fn has_dma_buf(&self) -> bool {
        attribute_of(self.device, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED) != 0
    }

    /// Whether `flush_rdma_writes` can keep its word.
    pub fn takes_rdma_writes(&self) -> bool {
        self.flush != Flush::Missing
    }

    /// Once this returns, the GPU sees all that adapters have reported as written to it.
    pub fn flush_rdma_writes(&self) -> Result<()> {
        if self.flush == Flush::ByDriver {
            self.use_stream(Direction::In, |_| flush::flush())
        } else {
            Ok(())
        }
    }

    /// How long threads have waited in the driver without any coming back, for what, and on which GPU. It loads nothing.
    pub fn longest_wait(now: Instant) -> Option<(Duration, &'static str, u32)> {
        Driver::loaded()?;
        let gpus = GPUS.get()?.iter().filter_map(|gpu| gpu.get());
        let waits = gpus.flat_map(|gpu| {
            let copies = gpu.streams.iter().map(|stream| (&stream.callers, "copy"));
            let all = copies.chain([(&gpu.other_callers, "call")]);
            all.filter_map(move |(callers, what)| Some((callers.waited(now)?, what, gpu.number)))
        });
        waits.max()
    }
}

/// 0 if the driver does not know it, since it then lacks the ability too.
fn attribute_of(device: CUdevice, attribute: CUdevice_attribute) -> i32 {
    let mut value = 0;
    // SAFETY: the output is writable.
    unsafe { call!(cuDeviceGetAttribute(&mut value, attribute, device)) }.map_or(0, |()| value)
}

/// In the current context.
fn new_stream(flags: CUstream_flags) -> Result<CUstream> {
    let mut stream = null_mut();
    // SAFETY: the output is writable.
    unsafe { call!(cuStreamCreate(&mut stream, flags as u32)) }.map(|()| stream)
}

/// A copy that has been started. It cannot be called off, so dropping it waits too.
pub(crate) struct Copying {
    gpu: &'static Gpu,
    direction: Direction,
    /// Null once it has been waited for.
    event: CUevent,
}

// SAFETY: the driver takes an event on any thread.
unsafe impl Send for Copying {}

impl Copying {
    pub fn wait(mut self) -> Result<()> {
        self.end()
    }

    fn end(&mut self) -> Result<()> {
        let event = std::mem::replace(&mut self.event, null_mut());
        if event.is_null() || Driver::loaded().is_none() {
            return Ok(());
        }
        // SAFETY: the event is this copy's.
        let ended = self.gpu.use_stream(self.direction, |_| unsafe { call!(cuEventSynchronize(event)) });
        self.gpu.events.give_back(event);
        ended
    }
}

impl Drop for Copying {
    fn drop(&mut self) {
        // Whoever needs the bytes has waited, and seen the error.
        let _ = self.end();
    }
}
