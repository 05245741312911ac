//! The headers and libraries as a C or C++ build meets them.

#[path = "../harness/mod.rs"]
pub mod harness;

mod c_abi;
mod cargo;
mod conda;
mod deps;
mod dialects;
mod dist;
mod examples;
mod headers;
mod hooks;
mod install;
mod job;
mod libraries;
mod parent;
mod sarray;
mod sarray_model;
mod tables;
mod tools;
mod tutorial;
mod units;
mod zmq;
