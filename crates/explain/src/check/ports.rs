//! Ports that a client-side apply loses without a word.
//!
//! Its patch tells ports apart by their numbers alone, so it mixes up a TCP port and a UDP port of
//! one number.

use skeg_client::resources::SERVICES;
use skeg_object::Value;
use skeg_schema::api::apps::v1::Deployment;
use skeg_schema::api::core::v1::Service;

use crate::Manifest;
use crate::report::{Code, Finding, listed};

/// Reports the ports that a manifest has, and the object that was stored from it has not.
pub(super) fn lost(manifest: &Manifest, stored: &Value) -> Option<Finding> {
    let kept = ports_of(stored);
    let wanted = ports_of(&manifest.object);
    let lost = listed(wanted.iter().filter(|port| !kept.contains(port)));
    if lost.is_empty() {
        return None;
    }
    let cause = format!(
        "The update succeeds without the port {lost}, as its patch merges ports by number."
    );
    let fix = "Use server-side apply, which also goes by the protocol.";
    let finding = Finding::new(Code::PortLost, stored, cause).with_fix(fix);
    Some(finding.at(manifest.location_of("spec.ports")))
}

/// The ports of a Service or of a workload's containers, each like `53/UDP`.
fn ports_of(object: &Value) -> Vec<String> {
    let spelled = |number: i64, protocol: Option<&str>| {
        let protocol = protocol.filter(|it| !it.is_empty()).unwrap_or("TCP");
        format!("{number}/{protocol}")
    };
    if object.api_version() == SERVICES.api_version && object.kind() == SERVICES.kind {
        let ports = Service::of(object).spec().ports().iter();
        return ports
            .map(|it| spelled(it.port().get(), it.protocol().opt()))
            .collect();
    }
    if object.api_version() != "apps/v1" {
        return Vec::new();
    }
    let containers = Deployment::of(object).spec().template().spec().containers();
    let ports = containers.iter().flat_map(|container| container.ports());
    ports
        .map(|it| spelled(it.container_port().get(), it.protocol().opt()))
        .collect()
}
