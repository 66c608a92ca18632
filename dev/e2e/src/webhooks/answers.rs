//! The responses of the test webhooks, including deliberately wrong ones.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

/// Builds the response to an AdmissionReview or a ConversionReview, for the behaviour `action`.
pub(super) fn answer(action: &str, argument: &str, review: &Value) -> Value {
    let request = &review["request"];
    let mut response = match action {
        "convert" => convert(argument, request),
        "deny" => {
            json!({
                "allowed": false,
                "warnings": ["think again"],
                "status": {"code": 403, "message": "not today"},
            })
        }
        "frown" => json!({"allowed": false}),
        "describe" => json!({"allowed": true, "warnings": [describe(argument, review)]}),
        "garble" => {
            json!({"allowed": true, "patchType": "JSONPatch", "patch": BASE64_STANDARD.encode("{")})
        }
        _ => match patch(action, argument, &request["object"]) {
            Some(patch) => {
                // Wrap the base64 in lines, as the encoders of Python and Ruby do.
                let lines: String = patch
                    .to_string()
                    .as_bytes()
                    .chunks(45)
                    .map(|line| BASE64_STANDARD.encode(line) + "\n")
                    .collect();
                json!({"allowed": true, "patchType": "JSONPatch", "patch": lines})
            }
            None => json!({"allowed": true}),
        },
    };
    response["uid"] = if action == "stranger" {
        json!("another")
    } else {
        request["uid"].clone()
    };
    json!({"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response})
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or("-")
}

fn patch(action: &str, argument: &str, object: &Value) -> Option<Value> {
    let add = |path: &str, value: Value| Some(json!([{"op": "add", "path": path, "value": value}]));
    match action {
        "append" => add(
            "/data",
            json!({"log": format!("{}{argument}", object["data"]["log"].as_str().unwrap_or(""))}),
        ),
        "sidecar" => add(
            "/spec/containers/-",
            json!({"name": "relay", "image": "example.com/relay:1"}),
        ),
        "stretch" => add(
            "/spec/length",
            json!(object["spec"]["length"].as_i64()? * 2),
        ),
        "disown" => add("/metadata/managedFields/0/operation", json!("Theft")),
        "mistype" => add("/data", json!(7)),
        "misplace" => add("/no/such/place", json!(1)),
        _ => None,
    }
}

/// Summarizes the request in one line, which the client prints as a warning.
fn describe(label: &str, review: &Value) -> String {
    let request = &review["request"];
    let version = |field: &str, name: &str| {
        format!(
            "{}/{}",
            text(&request[field]["version"]),
            text(&request[field][name])
        )
    };
    format!(
        "{label} {} {} {} {} {}/{} as {} {} asked as {} new={} old={} {} dry={} by {}",
        text(&review["apiVersion"]),
        text(&request["operation"]),
        version("resource", "resource"),
        text(&request["subResource"]),
        text(&request["namespace"]),
        text(&request["name"]),
        version("kind", "kind"),
        text(&request["object"]["apiVersion"]),
        version("requestKind", "kind"),
        text(&request["object"]["kind"]),
        text(&request["oldObject"]["kind"]),
        text(&request["options"]["kind"]),
        request["dryRun"],
        text(&request["userInfo"]["groups"][0]),
    )
}

/// Converts Gadgets, which have `size` in `v1` and `length` in `v2`. `fault` names a mistake to
/// make on purpose.
fn convert(fault: &str, request: &Value) -> Value {
    let wanted = text(&request["desiredAPIVersion"]);
    let (from, to) = if wanted.ends_with("/v2") {
        ("size", "length")
    } else {
        ("length", "size")
    };
    let mut objects = request["objects"].as_array().cloned().unwrap_or_default();
    for object in &mut objects {
        object["apiVersion"] = json!(wanted);
        object["spec"] = json!({to: object["spec"][from], "stray": true});
        object["metadata"]["labels"] =
            json!({"converted": if fault == "mislabel" { "not valid" } else { "yes" }});
        object["metadata"]["finalizers"] = json!(["example.com/ignored"]);
        if fault == "rename" {
            object["metadata"]["name"] = json!("other");
        }
    }
    match fault {
        "refuse" => json!({"result": {"status": "Failure", "message": "no such unit"}}),
        "lose" => json!({"result": {"status": "Success"}, "convertedObjects": []}),
        _ => json!({"result": {"status": "Success"}, "convertedObjects": objects}),
    }
}
