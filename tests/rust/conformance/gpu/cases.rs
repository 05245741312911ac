//! Running a GPU case over each kind of link.

/// Makes a test for each kind of link. `make test-rdma` runs only those marked `+ central`.
macro_rules! over_every_link {
    ($($test:ident $(+ $central:ident)?),+ $(,)?) => {$(
        mod $test {
            test_over!($test: tcp Tcp, shm_direct ShmDirect, shm_ring ShmRing);
            over_every_link!(@rdma $test $($central)?);
        }
    )+};
    (@rdma $test:ident) => { rdma_test_over!($test: rdma_exhaustive Rdma); };
    (@rdma $test:ident central) => { rdma_test_over!($test: rdma Rdma); };
}

/// Makes a test for each kind of link of each case that makes its own checks. The number is the servers of its job.
macro_rules! cases {
    ($($case:ident: $servers:literal $(+ $central:ident)?,)+) => {$(
        fn $case(transport: crate::harness::Transport) {
            super::plan(transport, 1, $servers, stringify!($case)).start().expect_success();
        }
        over_every_link!($case $(+ $central)?);
    )+};
}
