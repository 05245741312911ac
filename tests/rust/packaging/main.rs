//! The headers and libraries as a C or C++ build meets them.

mod c_abi;
mod headers;
mod install;
mod job;
mod libraries;
mod sarray;
mod sarray_model;
mod tools;
mod units;
