//! Loading the driver, and its errors in words.

use std::ffi::{CStr, c_char};
use std::sync::OnceLock;

use cudarc::driver::sys::{self, CUcontext, CUevent, CUresult, CUstreamCaptureMode};

use super::shutdown;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::sys::Birth;

/// The first that has every function which is called without asking. cudarc panics for a missing one.
const OLDEST_VERSION: i32 = 11_040;

static DRIVER: OnceLock<Result<Driver>> = OnceLock::new();

/// Calls a function of the driver, and names it in the error.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        crate::gpu::cuda::driver::check(stringify!($function), cudarc::driver::sys::$function($($argument),*))
    };
}
pub(super) use call;

pub(super) fn check(function: &str, status: CUresult) -> Result<()> {
    if status == CUresult::CUDA_SUCCESS { Ok(()) } else { Err(failure(function, status)) }
}

#[cold]
fn failure(function: &str, status: CUresult) -> Error {
    // cudarc looks for libcuda.so before libcuda.so.1, and the stub cannot even name its errors.
    if status == CUresult::CUDA_ERROR_STUB_LIBRARY {
        return Error::misuse(
            "CUDA's libcuda.so is the toolkit's stub, and no driver; take its folder, stubs, off LD_LIBRARY_PATH",
        );
    }
    if status == CUresult::CUDA_ERROR_DEINITIALIZED {
        return shutdown::note_shutdown();
    }
    let words = |ask: unsafe fn(CUresult, *mut *const c_char) -> CUresult| {
        let mut text = std::ptr::null();
        // SAFETY: the driver has returned the status, so it is loaded. It gives a static C string, or null.
        unsafe {
            ask(status, &mut text);
            if text.is_null() { c"unknown" } else { CStr::from_ptr(text) }.to_string_lossy()
        }
    };
    let (name, meaning) = (words(sys::cuGetErrorName), words(sys::cuGetErrorString));
    Error::new(ErrorKind::System, format_args!("CUDA's {function} has failed with {name} ({meaning})"))
}

/// # Safety
/// The driver is loaded, and the event is there.
pub(super) unsafe fn has_completed(event: CUevent) -> Result<bool> {
    // SAFETY: as the caller promises.
    match unsafe { sys::cuEventQuery(event) } {
        CUresult::CUDA_ERROR_NOT_READY => Ok(false),
        status => check("cuEventQuery", status).map(|()| true),
    }
}

/// As in "12.4".
pub(super) fn version_text(version: i32) -> String {
    format!("{}.{}", version / 1000, version % 1000 / 10)
}

pub(super) struct Driver {
    #[cfg_attr(not(feature = "tool"), expect(dead_code, reason = "only the doctor shows it"))]
    pub version: i32,
    pub gpu_count: usize,
    birth: Birth,
}

impl Driver {
    pub fn is_present() -> bool {
        // SAFETY: the library's initialisers are harmless.
        unsafe { sys::is_culib_present() }
    }

    fn load() -> Result<Self> {
        if !Self::is_present() {
            return Err(Error::misuse(
                "CUDA's driver (libcuda.so.1) cannot be loaded; install it, or give the container the GPUs",
            ));
        }
        let (mut version, mut count) = (0, 0);
        // SAFETY: the library is there, and the outputs are writable.
        unsafe {
            call!(cuInit(0))?;
            call!(cuDriverGetVersion(&mut version))?;
            call!(cuDeviceGetCount(&mut count))?;
        }
        if version < OLDEST_VERSION {
            let [found, oldest] = [version, OLDEST_VERSION].map(version_text);
            return Err(Error::misuse(format_args!(
                "the driver is that of CUDA {found}, and {oldest} is needed"
            )));
        }
        shutdown::hook_exit();
        Ok(Self { version, gpu_count: count as usize, birth: Birth::now() })
    }

    pub fn get() -> Result<&'static Self> {
        match DRIVER.get_or_init(Self::load) {
            Ok(driver) if driver.birth.is_inherited() => {
                Err(Error::misuse("CUDA cannot be used in a child of the process that has started it"))
            }
            loaded => loaded.as_ref().map_err(Clone::clone),
        }
    }

    /// The driver, if this process has loaded it.
    pub fn loaded() -> Option<&'static Self> {
        DRIVER.get()?.as_ref().ok().filter(|driver| !driver.birth.is_inherited())
    }

    /// Makes calls that would otherwise spoil a CUDA graph which some thread of the program is capturing.
    pub fn beside_captures<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the driver is loaded, and the mode is writable.
        let mut exchange = || unsafe { call!(cuThreadExchangeStreamCaptureMode(&mut mode)) };
        exchange()?;
        let result = calls();
        exchange().and(result)
    }

    /// Makes such calls in a context that is retained, and leaves the thread's own as it was.
    pub fn in_context<T>(&self, context: CUcontext, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        self.beside_captures(|| {
            // SAFETY: the context is retained.
            unsafe { call!(cuCtxPushCurrent_v2(context)) }?;
            let (result, mut popped) = (calls(), std::ptr::null_mut());
            // SAFETY: the output is writable.
            unsafe { call!(cuCtxPopCurrent_v2(&mut popped)) }.and(result)
        })
    }
}
