//! The same objects in every format.

use std::io::Read;

use skeg_object::{Value, json, value};
use skeg_schema::{builtin, protobuf, yaml};

use crate::client::CONFIG_MAPS;
use crate::server::Server;

const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

fn decode(kind: &str, bytes: &[u8]) -> Value {
    protobuf::decode(builtin::by_kind("v1", kind).unwrap(), bytes).unwrap()
}

#[test]
fn an_object_sent_as_protobuf_reads_the_same_in_each_format() {
    let server = Server::start();
    let admin = server.admin();
    let path = format!("{CONFIG_MAPS}/a");
    let binary = admin
        .with("Accept", PROTOBUF)
        .with("Content-Type", PROTOBUF);
    let sent = value!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "a"},
        "data": {"on": "é\n<&>"},
    });
    let created = binary.send(
        "POST",
        CONFIG_MAPS,
        protobuf::encode(builtin::by_kind("v1", "ConfigMap").unwrap(), &sent),
    );

    let stored = admin.get(&path).expect(200);
    assert_eq!(stored["data"], sent["data"]);
    assert_eq!(
        (
            created.header("content-type").as_str(),
            decode("ConfigMap", &created.body)
        ),
        (PROTOBUF, stored.clone())
    );
    assert_eq!(
        yaml::parse(&admin.with("Accept", "application/yaml").get(&path).body).unwrap(),
        stored
    );
    assert_eq!(
        admin.get(&format!("{path}?pretty=true")).expect(200),
        stored
    );
    assert_eq!(
        decode("ConfigMapList", &binary.get(CONFIG_MAPS).body),
        admin.get(CONFIG_MAPS).expect(200)
    );
    assert_eq!(
        decode("Status", &binary.get(&format!("{path}bsent")).body)["reason"],
        "NotFound"
    );

    let frames = binary
        .get(&format!("{CONFIG_MAPS}?watch=1&timeoutSeconds=1"))
        .body;
    let mut expected = Vec::new();
    let append = |out: &mut Vec<u8>| std::io::Write::write_all(out, &created.body);
    protobuf::write_watch_event("ADDED", append, &mut expected).unwrap();
    assert_eq!(frames, expected);
}

#[test]
fn only_a_large_answer_is_compressed() {
    let server = Server::start();
    let admin = server.admin();
    let zipping = server.admin().with("Accept-Encoding", "br, gzip");
    assert_eq!(zipping.get(CONFIG_MAPS).header("content-encoding"), "");
    for name in ["a", "b", "c"] {
        admin.create(
            CONFIG_MAPS,
            value!({"metadata": {"name": name}, "data": {"text": (name.repeat(200_000))}}),
        );
    }
    for path in [CONFIG_MAPS, &format!("{CONFIG_MAPS}/a")] {
        let answer = zipping.get(path);
        let mut plain = Vec::new();
        assert_eq!(answer.header("content-encoding"), "gzip");
        flate2::read::GzDecoder::new(&answer.body[..])
            .read_to_end(&mut plain)
            .unwrap();
        assert_eq!(json::parse(&plain).unwrap(), admin.get(path).expect(200));
    }
}

#[test]
fn a_watch_that_starts_with_all_objects_is_compressed_whatever_their_size() {
    let server = Server::start();
    let admin = server.admin();
    let zipping = server.admin().with("Accept-Encoding", "gzip");
    let watch = format!("{CONFIG_MAPS}?watch=1&timeoutSeconds=1");
    let watch_list = format!(
        "{watch}&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=1"
    );
    for size in [1, 200_000] {
        let text = "a".repeat(size);
        let object = value!({"metadata": {"generateName": "a"}, "data": {"text": text}});
        admin.create(CONFIG_MAPS, object);
        let answer = zipping.get(&watch_list);
        assert_eq!(answer.header("content-encoding"), "gzip");
        assert!(answer.body.len() < 10_000);
        let mut plain = Vec::new();
        flate2::read::MultiGzDecoder::new(&answer.body[..])
            .read_to_end(&mut plain)
            .unwrap();
        assert_eq!(plain, admin.get(&watch_list).body);
    }
    assert_eq!(zipping.get(&watch).header("content-encoding"), "");
}

#[test]
fn aggregated_discovery_names_its_type_and_is_not_sent_twice() {
    let server = Server::start();
    let media_type = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
    let client = server.admin().with("Accept", media_type);
    let first = client.get("/apis");
    assert_eq!(
        (
            first.header("content-type").as_str(),
            first.expect(200).kind()
        ),
        (media_type, "APIGroupDiscoveryList")
    );
    let client = client.with("If-None-Match", &first.header("etag"));
    assert_eq!(
        [client.get("/apis").code, client.get("/api").code],
        [304, 200]
    );
}
