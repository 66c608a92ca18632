//! What the end-to-end suites, the chaos tests and the benchmarks share: throwaway servers (Skeg,
//! upstream and etcd), a client for them, and the sandbox that they run in.

#![warn(missing_docs)]

pub mod client;
pub mod corpus;
pub mod etcd;
pub mod interop;
pub mod metadata;
pub mod ports;
pub mod process;
pub mod programs;
pub mod sandbox;
pub mod server;
