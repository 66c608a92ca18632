//! Input that is malformed, or past a limit.

use skeg_object::{Value, value};

use crate::client::{Answer, CONFIG_MAPS, Client, eventually};
use crate::server::Server;

#[test]
fn bad_input_is_refused_with_its_cause_and_nothing_is_stored() {
    let server = Server::start();
    let with = |rest: &str| format!(r#"{{"metadata": {{"name": "a"}}, {rest}}}"#);
    let aliases = (1..40).map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1));
    let bodies = [
        ("json", "{not json".to_owned(), 400, "not valid JSON"),
        ("json", "[]".to_owned(), 400, "must be an object"),
        ("json", with(r#""data": {"key": 7}"#), 400, "data"),
        (
            "json",
            with(r#""kind": "Secret""#),
            400,
            "its kind is \"Secret\"",
        ),
        (
            "json",
            with(&format!(r#""data": {{"key": "{}"}}"#, "x".repeat(3 << 20))),
            413,
            "limit is 3145728",
        ),
        ("json", "[".repeat(1_000_000), 400, "200 levels"),
        ("yaml", "[".repeat(1_000_000), 400, "not valid YAML"),
        ("yaml", "a: [1\nb: 2".to_owned(), 400, "not valid YAML"),
        ("yaml", "a:\n\tb: 2".to_owned(), 400, "tab"),
        (
            "yaml",
            format!("a0: &a0 [x, x]\n{}", aliases.collect::<String>()),
            400,
            "excessive aliasing",
        ),
        (
            "vnd.kubernetes.protobuf",
            "k8s\0\x0a\x7f".to_owned(),
            400,
            "not valid protobuf",
        ),
        ("xml", "<a/>".to_owned(), 415, "accepted media types"),
    ];
    let posts = bodies.map(|(format, body, code, cause)| {
        let client = server
            .admin()
            .with("Content-Type", &format!("application/{format}"));
        (client.send("POST", CONFIG_MAPS, body), code, cause)
    });
    let queries = [
        ("labelSelector=a+in+b", "unable to parse requirement"),
        ("fieldSelector=data%3Da", "is not a known field selector"),
        ("continue=nonsense", "continue token"),
        ("limit=many", "limit"),
        ("resourceVersion=new", "resource version"),
    ];
    let lists = queries.map(|(query, cause)| {
        (
            server.admin().get(&format!("{CONFIG_MAPS}?{query}")),
            400,
            cause,
        )
    });
    for (answer, code, cause) in posts.into_iter().chain(lists) {
        assert!(
            answer.expect(code)["message"].text().contains(cause),
            "{cause}: {}",
            answer.text()
        );
    }
    assert_eq!(
        server.admin().get(CONFIG_MAPS).expect(200)["items"],
        value!([])
    );
}

fn define_trees(admin: &Client, schema: Value, subresources: Value) -> Answer {
    let version = value!({
        "name": "v1",
        "served": true,
        "storage": true,
        "schema": {"openAPIV3Schema": schema},
        "subresources": subresources,
    });
    let spec = value!({
        "group": "example.com",
        "scope": "Cluster",
        "names": {"plural": "trees", "kind": "Tree"},
        "versions": [version],
    });
    let definition = value!({"metadata": {"name": "trees.example.com"}, "spec": spec});
    admin.send(
        "POST",
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
        definition.to_string(),
    )
}

fn serve_trees(admin: &Client, schema: Value) {
    define_trees(admin, schema, Value::Null).expect(201);
    eventually(|| {
        (admin.get("/apis/example.com/v1/trees").code == 200)
            .then_some(())
            .ok_or_else(String::new)
    })
    .unwrap();
}

#[test]
fn a_definition_cannot_make_its_objects_deep_or_large_without_bound() {
    let server = Server::start();
    let scale = value!({
        "scale": {"specReplicasPath": (".spec".repeat(500)), "statusReplicasPath": ".status.size"},
    });
    assert!(
        define_trees(&server.admin(), value!({"type": "object"}), scale)
            .text()
            .contains("deeper than any object")
    );

    let branching = |below: Value, _| {
        value!({
            "type": "object",
            "properties": {
                "branches": {"type": "array", "default": (vec![Value::map(); 10]), "items": below},
            },
        })
    };
    serve_trees(
        &server.admin(),
        (0..12).fold(value!({"type": "object"}), branching),
    );
    let seed = value!({"apiVersion": "example.com/v1", "kind": "Tree", "metadata": {"name": "a"}});
    server
        .admin()
        .send("POST", "/apis/example.com/v1/trees", seed.to_string())
        .expect(413);
}

#[test]
fn a_long_key_is_cut_where_it_is_reported() {
    let body = format!(r#"{{"{}": {{"a": 1, "a": 1}}}}"#, "k".repeat(100_000));
    let answer = Server::start().admin().send(
        "POST",
        &format!("{CONFIG_MAPS}?fieldValidation=Strict"),
        body,
    );
    assert!(
        answer.expect(400)["message"]
            .text()
            .contains("duplicate field")
            && answer.body.len() < 5000
    );
}

#[test]
fn the_deepest_object_that_is_allowed_can_be_applied_read_written_back_and_deleted() {
    let server = Server::start();
    let admin = server.admin();
    let path = "/apis/example.com/v1/trees/a";
    serve_trees(
        &admin,
        value!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}),
    );

    let apply = |depth: usize, leaf: i64| {
        let branch = (1..depth).fold(value!(leaf), |below, _| value!({"branch": below}));
        let tree = value!({
            "apiVersion": "example.com/v1",
            "kind": "Tree",
            "metadata": {"name": "a"},
            "spec": branch,
        });
        let client = admin.with("Content-Type", "application/apply-patch+yaml");
        client
            .send(
                "PATCH",
                &format!("{path}?fieldManager=ann"),
                tree.to_string(),
            )
            .code
    };
    assert_eq!(
        [apply(201, 1), apply(200, 1), apply(200, 2)],
        [400, 201, 200]
    );
    for format in ["application/json", "application/yaml"] {
        let client = admin.with("Accept", format).with("Content-Type", format);
        assert_eq!(
            client.send("PUT", path, client.get(path).body).code,
            200,
            "{format}"
        );
    }
    assert_eq!(
        [
            admin.get(&format!("{path}?pretty=1")).code,
            admin.send("DELETE", path, "").code
        ],
        [200, 200]
    );
}

#[test]
fn the_largest_object_that_is_accepted_can_be_updated_and_deleted() {
    let server = Server::start();
    let admin = server.admin();
    serve_trees(
        &admin,
        value!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}),
    );
    let path = "/apis/example.com/v1/trees/a";
    let padded = |size: usize| {
        let metadata = value!({"name": "a", "finalizers": ["example.com/one", "example.com/two"]});
        value!({
            "apiVersion": "example.com/v1",
            "kind": "Tree",
            "metadata": metadata,
            "pad": ("x".repeat(size)),
        })
    };
    let largest = |method: &str, path: &str| {
        let client = admin.with(
            "Content-Type",
            if method == "POST" {
                "application/json"
            } else {
                "application/merge-patch+json"
            },
        );
        let sizes = Vec::from_iter(1_550_000..1_570_000);
        let fits = |&size: &usize| {
            client
                .send(
                    method,
                    &format!("{path}?dryRun=All"),
                    padded(size).to_string(),
                )
                .code
                < 300
        };
        let size = sizes[sizes.partition_point(fits) - 1];
        assert_eq!(
            client.send(method, path, padded(size + 1).to_string()).code,
            413
        );
        assert!(client.send(method, path, padded(size).to_string()).code < 300);
    };

    largest("POST", "/apis/example.com/v1/trees");
    admin.merge(path, value!({"metadata": {"labels": {"team": "forest"}}}));
    largest("PATCH", path);
    admin
        .send(
            "DELETE",
            &format!("{path}?propagationPolicy=Foreground"),
            "",
        )
        .expect(200);
    admin.merge(
        path,
        value!({"metadata": {"finalizers": ["example.com/two"]}}),
    );
    admin.merge(path, value!({"metadata": {"finalizers": null}}));
    admin.get(path).expect(404);
}
