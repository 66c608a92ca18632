//! Tests of the `skeg` program, from outside.
#![cfg(test)]

mod admission_settings;
mod aggregation;
mod apiserver;
mod audit;
mod client;
mod commands;
mod connections;
mod crashes;
mod credentials;
mod drains;
mod encryption;
mod envtest;
mod explain;
mod field_validation;
mod formats;
mod health;
mod issuers;
mod joining;
mod keys;
mod kubeconfigs;
mod library;
mod limits;
mod load;
mod output;
mod reading;
mod releases;
mod reviewers;
mod rollouts;
mod script;
mod secrets;
mod server;
mod service;
mod simulation;
mod snapshots;
mod streams;
