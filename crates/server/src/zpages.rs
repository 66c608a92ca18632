//! `/statusz` and `/flagz`, the pages on which a server says what it is and how it was started.

use http::header::ACCEPT;
use skeg_object::{Time, Value, json, value};
use skeg_release::{Feature, Release};

use crate::negotiation::{self, Format};
use crate::request::Request;
use crate::response::{self, Response};
use crate::{Server, output};

const GROUP: &str = "config.k8s.io";
const WARNING: &str = "Warning: This endpoint is not meant to be machine parseable, has no \
                       formatting compatibility guarantees and is for debugging purposes only.";

/// The paths of the pages that a release serves.
pub(crate) fn paths(release: Release) -> impl Iterator<Item = &'static str> {
    let pages = [
        ("/flagz", Feature::ComponentFlagz),
        ("/statusz", Feature::ComponentStatusz),
    ];
    let pages = pages.into_iter();
    pages.filter_map(move |(path, gate)| release.is_enabled(gate).then_some(path))
}

pub(crate) fn statusz(server: &Server, request: &Request<'_>) -> skeg_registry::Result<Response> {
    let release = server.registry().release();
    let started = server.started;
    let uptime = Time::now().unix() - started.unix();
    let binary = release.minor().patch_release().trim_start_matches('v');
    let emulated = release.emulated().to_string();
    let mut paths: Vec<_> = paths(release).collect();
    paths.extend(["/healthz", "/livez", "/metrics", "/readyz", "/version"]);
    paths.sort_unstable();
    let text = format!(
        "\nStarted: {started}\nUp: {} hr {:02} min {:02} sec\nBinary version: {binary}\n\
         Emulation version: {emulated}\nPaths: {}\n",
        uptime / 3600,
        uptime / 60 % 60,
        uptime % 60,
        paths.join(" ")
    );
    let fields = value!({
        "startTime": started,
        "uptimeSeconds": uptime,
        "binaryVersion": binary,
        "emulationVersion": emulated,
        "paths": (paths.into_iter().collect::<Value>()),
    });
    respond(request, "Statusz", &text, fields)
}

pub(crate) fn flagz(server: &Server, request: &Request<'_>) -> skeg_registry::Result<Response> {
    let mut text = String::new();
    let mut flags = Value::map();
    for (name, value) in &server.config.flags {
        text += &format!("{name} {}\n", value.escape_debug());
        flags.set(name, value.as_str());
    }
    respond(request, "Flagz", &text, value!({"flags": flags}))
}

/// Answers with text, or with an object of this `kind` if the client asks for that by name.
fn respond(
    request: &Request<'_>,
    kind: &str,
    text: &str,
    mut fields: Value,
) -> skeg_registry::Result<Response> {
    for clause in negotiation::clauses(request.header(ACCEPT)) {
        if ["*/*", "text/*", "text/plain"].contains(&clause.media_type) {
            let page = format!("\napiserver {}\n{WARNING}\n{text}", kind.to_lowercase());
            return Ok(response::text(request, 200, page));
        }
        let version = clause.parameter("v");
        let is_named = clause.parameter("g") == GROUP
            && clause.parameter("as") == kind
            && ["v1alpha1", "v1beta1"].contains(&version);
        if is_named && let Some(format @ (Format::Json | Format::Yaml)) = clause.format() {
            fields.set("kind", kind);
            fields.set("apiVersion", format!("{GROUP}/{version}"));
            fields.set("metadata", value!({"name": "apiserver"}));
            return output::finish(request, 200, format, json::to_vec(&fields));
        }
    }
    Err(negotiation::not_acceptable(
        "application/json, application/yaml, text/plain",
    ))
}
