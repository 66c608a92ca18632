//! Runs a Deployment for each Website, and refuses those whose image is not pinned.

pub mod controller;
pub mod webhook;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Deserialize, Serialize, kube::CustomResource)]
#[kube(group = "example.com", version = "v1", kind = "Website", namespaced)]
#[kube(status = "WebsiteStatus", schema = "disabled")]
pub struct WebsiteSpec {
    pub image: String,
    pub replicas: i32,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct WebsiteStatus {
    pub ready: i32,
}
