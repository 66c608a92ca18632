//! The rules of the built-in kinds, as tables. There is a module for each API group.
#![cfg(test)]

mod admissionregistration;
mod apiregistration;
mod apps;
mod autoscaling;
mod batch;
mod certificates;
mod coordination;
mod core;
mod devices;
mod discovery;
mod flowcontrol;
mod harness;
mod lifecycle;
mod metadata;
mod networking;
mod node;
mod pod_certificates;
mod policy;
mod rbac;
mod resource;
mod scheduling;
mod services;
mod storage;
mod storagemigration;
mod stored;
