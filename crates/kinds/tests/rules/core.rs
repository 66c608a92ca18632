mod config;
mod limits;
mod node;
mod pod;
mod pod_updates;
mod storage;
