//! The C ABI. `include/ps/c_api.h` is generated from this module, comments included.
//!
//! The header's introduction, which is in `cbindgen.toml`, sets the rules for pointers that every function here relies on.

#![expect(non_camel_case_types, reason = "these are the names in the C header")]

mod arguments;
mod context;
mod customer;
mod error_handler;
mod gpu;
mod handler;
mod job;
mod last_error;
mod log;
mod membership;
mod memory;
mod message;
mod meta;
mod node;
mod numbering;
mod progress;
mod request;
mod runtime;
mod settings;
mod shared_node;
mod statistics;
mod status;
#[cfg(feature = "table")]
mod table;
mod tensor;
