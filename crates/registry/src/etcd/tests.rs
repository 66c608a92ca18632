use skeg_object::value;

use super::*;

const DEFINITIONS: &str = "/registry/apiextensions.k8s.io/customresourcedefinitions";
const SECRETS: &str = "/registry/secrets";

fn decode(collection: &str, value: &[u8]) -> Result<Value, BoxError> {
    EtcdCodec::new(Release::default())
        .decode(collection, value)
        .map(|object| json::parse(&object.bytes()).unwrap())
}

#[test]
fn a_key_belongs_to_a_built_in_resource_to_a_group_with_a_dot_or_to_nobody() {
    let codec = EtcdCodec::new(Release::default());
    for (key, collection) in [
        ("/registry/pods/a.b/c", Some("/registry/pods")),
        ("/registry/minions/a", Some("/registry/minions")),
        (
            "/registry/services/specs/a/b",
            Some("/registry/services/specs"),
        ),
        (
            "/registry/example.com/gears/a/b",
            Some("/registry/example.com/gears"),
        ),
        ("/registry/masterleases/192.0.2.1", Some(MASTER_LEASES)),
        ("/registry/example.com/gears", None),
        ("/registry/podsecuritypolicy/a/b", None),
        ("/registry/health", None),
        ("/skeg/nodeports/30000", None),
    ] {
        assert_eq!(codec.collection(key), collection, "{key}");
    }
}

#[test]
fn only_an_object_of_the_collection_in_a_known_version_is_read() {
    let object = |api_version, kind| value!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "a", "uid": "u", "resourceVersion": "7"}});
    let secret = decode(SECRETS, &json::to_vec(&object("v1", "Secret"))).unwrap();
    assert_eq!(
        (secret["type"].text(), secret.resource_version()),
        ("Opaque", "")
    );

    let whole = protobuf::encode(builtin::by_kind("v1", "Secret").unwrap(), &secret);
    for (value, why) in [
        (&whole[..whole.len() - 9], "middle of a field"),
        (b"", "neither JSON"),
        (b"[]", "not a Secret"),
        (&json::to_vec(&object("v1", "Pod")), "not a Secret"),
        (&json::to_vec(&object("v2", "Secret")), "does not know"),
        (
            br#"{"apiVersion": "v1", "kind": "Secret"}"#,
            "a name and a uid",
        ),
    ] {
        assert!(
            decode(SECRETS, value)
                .unwrap_err()
                .to_string()
                .contains(why),
            "{why}"
        );
    }
    assert!(decode("/registry/example.com/gears", &whole).is_err());
}

#[test]
fn a_definition_from_a_client_of_the_old_version_gets_that_version_s_defaults() {
    let old = value!({
        "apiVersion": (crd_v1beta1::API_VERSION), "kind": "CustomResourceDefinition", "metadata": {"name": "a", "uid": "u"},
        "spec": {
            "version": "v3", "additionalPrinterColumns": [{"name": "A", "type": "string", "JSONPath": ".a"}],
            "conversion": {"strategy": "Webhook", "webhookClientConfig": {"url": "https://example.com"}},
        },
    });
    let current = decode(DEFINITIONS, &json::to_vec(&old)).unwrap();
    let spec = &current["spec"];
    let columns = value!([{"name": "A", "type": "string", "jsonPath": ".a"}]);
    assert_eq!(
        spec["versions"],
        value!([{"name": "v3", "served": true, "storage": true, "additionalPrinterColumns": columns}])
    );
    assert_eq!(spec["preserveUnknownFields"].as_bool(), Some(true));
    let webhook = value!({"clientConfig": {"url": "https://example.com"}, "conversionReviewVersions": ["v1beta1"]});
    assert_eq!(spec["conversion"]["webhook"], webhook);

    let codec = EtcdCodec::new(Release::default());
    let stored = codec
        .encode(
            DEFINITIONS,
            &codec.decode(DEFINITIONS, &json::to_vec(&old)).unwrap(),
        )
        .unwrap();
    assert_eq!(decode(DEFINITIONS, &stored).unwrap(), current);
}
