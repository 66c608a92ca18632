//! The rules of the built-in kinds, as tables. There is a module for each API group.

mod admissionregistration;
mod apiregistration;
mod apps;
mod certificates;
mod discovery;
mod flowcontrol;
mod harness;
mod networking;
mod resource;
mod services;
mod storage;
