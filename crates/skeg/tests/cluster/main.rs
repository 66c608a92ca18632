//! Tests of the `skeg` program, from outside.
#![cfg(test)]

mod client;
mod commands;
mod crashes;
mod credentials;
mod drains;
mod formats;
mod library;
mod limits;
mod reading;
mod rollouts;
mod script;
mod server;
mod simulation;
mod streams;
