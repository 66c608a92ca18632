//! Tests of the core group, with a module for each family of kinds.

mod config;
mod limits;
mod node;
mod pod;
mod pod_features;
mod pod_updates;
mod storage;
