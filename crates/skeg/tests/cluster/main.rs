//! Tests of the `skeg` program, from outside.
#![cfg(test)]

mod apiserver;
mod client;
mod commands;
mod crashes;
mod credentials;
mod drains;
mod envtest;
mod formats;
mod library;
mod limits;
mod reading;
mod rollouts;
mod script;
mod server;
mod simulation;
mod streams;
