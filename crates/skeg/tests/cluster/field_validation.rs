//! The words and the order in which unknown and duplicate fields are reported. Each expected text
//! is upstream's answer to the same request.

use crate::client::CONFIG_MAPS;
use crate::server::Server;

#[test]
fn strict_errors_are_in_upstreams_order_and_words() {
    const JSON: &str =
        r#"{"zz": 1, "metadata": {"name": "a"}, "data": {"b": "1", "b": "2"}, "aa": 1}"#;
    const YAML: &str =
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata:\n  x: a\n  x:\n    b\n";
    let server = Server::start();
    let strictly = "?fieldValidation=Strict&fieldManager=test";
    for (method, name, media_type, body, ending) in [
        (
            "POST",
            "",
            "application/json",
            JSON.to_owned(),
            r#"strict decoding error: unknown field "zz", duplicate field "data.b", unknown field "aa""#,
        ),
        (
            "POST",
            "",
            "application/yaml",
            format!("{YAML}zz: 1"),
            "strict decoding error: yaml: unmarshal errors:\n  line 7: key \"x\" already set in map, \
             unknown field \"zz\"",
        ),
        (
            "PATCH",
            "/a",
            "application/apply-patch+yaml",
            YAML.to_owned(),
            "error strict decoding YAML: error converting YAML to JSON: yaml: unmarshal errors:\n  \
             line 7: key \"x\" already set in map",
        ),
    ] {
        let path = format!("{CONFIG_MAPS}{name}{strictly}");
        let refusal = server
            .admin()
            .with("content-type", media_type)
            .send(method, &path, body)
            .expect(400);
        let message = refusal["message"].text();
        assert!(message.ends_with(ending), "{message}");
    }
}
