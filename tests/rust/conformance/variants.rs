//! Macros that make a test for each transport.

/// Makes a test of each name, which calls the function `$test` with the transport after that name.
macro_rules! test_over {
    ($test:ident: $($(#[$attribute:meta])* $name:ident $transport:expr),+) => {$(
        #[test]
        $(#[$attribute])*
        fn $name() {
            use crate::harness::Transport::*;
            $transport.run(super::$test);
        }
    )+};
}

/// Makes tests that are ignored because they need an RDMA device.
/// Only `make test-rdma-exhaustive` runs those named `_exhaustive`.
macro_rules! rdma_test_over {
    ($test:ident: $($name:ident $transport:expr),+) => {
        test_over!($test: $(#[ignore = "it needs an RDMA device: see `make test-rdma`"] $name $transport),+);
    };
}

/// Makes a test for each transport of each function that takes one.
///
/// One marked `+ gpu` also runs with its values in GPU memory. `make test-rdma` runs the variants with GPU values,
/// and those with ordinary users, only of the functions marked `+ central`.
macro_rules! over_every_transport {
    ($($test:ident $(+ $mark:ident)*),+ $(,)?) => {$(
        mod $test {
            test_over!($test: tcp Tcp, shm_direct ShmDirect, shm_ring ShmRing, zmq Zmq);
            rdma_test_over!($test: rdma Rdma);
            over_every_transport!(@marked $test $($mark)*);
        }
    )+};
    (@marked $test:ident) => { rdma_test_over!($test: rdma_enabled_exhaustive RdmaEnabled); };
    (@marked $test:ident central) => {
        rdma_test_over!($test: rdma_enabled RdmaEnabled);
        test_over!($test: zmq_byteps ZmqByteps);
    };
    (@marked $test:ident gpu $($central:ident)?) => {
        over_every_transport!(@marked $test $($central)?);
        test_over!($test: gpu_tcp Gpu(&Tcp), gpu_shm_direct Gpu(&ShmDirect), gpu_shm_ring Gpu(&ShmRing));
        over_every_transport!(@gpu_rdma $test $($central)?);
    };
    (@gpu_rdma $test:ident) => {
        rdma_test_over!($test: gpu_rdma_exhaustive Gpu(&Rdma), gpu_direct_rdma_exhaustive GpuDirectRdma);
    };
    (@gpu_rdma $test:ident central) => {
        rdma_test_over!($test: gpu_rdma Gpu(&Rdma), gpu_direct_rdma GpuDirectRdma);
        test_over!($test: gpu_zmq Gpu(&Zmq));
    };
}
