use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;

const SECRETS: &str = "/registry/secrets";
const KEY: &str = "/registry/secrets/default/a";

/// `$1` and `$2` stand for the keys `k1` and `k2`.
fn parse(resources: &str) -> Result<Encryption, EncryptionConfigError> {
    let key = |name, secret| {
        format!(
            "{{name: {name}, secret: {}}}",
            BASE64_STANDARD.encode(secret)
        )
    };
    let resources = resources.replace("$1", &key("k1", "0123456789abcdef".repeat(2)));
    let resources = resources.replace("$2", &key("k2", "z".repeat(32)));
    let head = "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration";
    Encryption::parse(format!("{head}\nresources: [{resources}]").as_bytes())
}

fn everything(providers: &str) -> Encryption {
    parse(&format!("{{resources: ['*.*'], providers: [{providers}]}}")).unwrap()
}

#[test]
fn what_upstream_wrote_opens_and_is_written_in_the_same_layout() {
    for line in include_str!("encrypted-by-upstream.txt").lines() {
        let [provider, plural, theirs] = line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        let collection = format!("/registry/{plural}");
        let key = format!("/registry/{plural}/default/a");
        let encryption = everything(&format!("{{{provider}: {{keys: [$1]}}}}"));
        let theirs = BASE64_STANDARD.decode(theirs).unwrap();
        let plain = encryption
            .decrypt(&collection, &key, &theirs)
            .unwrap()
            .plain;
        assert!(
            plain.starts_with(b"k8s\0") && plain.windows(7).any(|it| it == b"default"),
            "{provider}"
        );

        let [ours, again] = [(); 2].map(|()| {
            encryption
                .encrypt(&collection, &key, &plain)
                .unwrap()
                .unwrap()
        });
        assert!(ours.starts_with(format!("k8s:enc:{provider}:v1:k1:").as_bytes()) && ours != again);
        assert_eq!(
            (
                ours.len(),
                encryption.decrypt(&collection, &key, &ours).unwrap().plain
            ),
            (theirs.len(), plain)
        );
        assert!((8..40).all(|length| {
            encryption
                .decrypt(&collection, &key, &ours[..length])
                .is_err()
        }));
    }
}

#[test]
fn any_key_reads_and_a_value_is_stale_unless_the_first_wrote_it() {
    let encrypted = everything("{aesgcm: {keys: [$1]}}")
        .encrypt(SECRETS, KEY, b"{}")
        .unwrap()
        .unwrap();
    let cases: [(_, _, &[u8], _); 8] = [
        ("{aesgcm: {keys: [$1, $2]}}", KEY, &encrypted, Ok(false)),
        ("{aesgcm: {keys: [$2, $1]}}", KEY, &encrypted, Ok(true)),
        (
            "{identity: {}}, {aesgcm: {keys: [$1]}}",
            KEY,
            &encrypted,
            Ok(true),
        ),
        (
            "{aesgcm: {keys: [$1]}}, {identity: {}}",
            KEY,
            b"{}",
            Ok(true),
        ),
        (
            "{aesgcm: {keys: [$1]}}",
            KEY,
            b"{}",
            Err("no identity provider"),
        ),
        (
            "{aesgcm: {keys: [$2]}}",
            KEY,
            &encrypted,
            Err("the aesgcm key \"k1\""),
        ),
        (
            "{identity: {}}",
            KEY,
            &encrypted,
            Err("the aesgcm key \"k1\""),
        ),
        (
            "{aesgcm: {keys: [$1]}}",
            "/registry/secrets/default/b",
            &encrypted,
            Err("the aesgcm key \"k1\""),
        ),
    ];
    for (providers, key, stored, expected) in cases {
        match (
            everything(providers).decrypt(SECRETS, key, stored),
            expected,
        ) {
            (Ok(found), Ok(is_stale)) => {
                assert_eq!((&found.plain[..], found.is_stale), (&b"{}"[..], is_stale))
            }
            (Err(why), Err(cause)) => assert!(why.to_string().contains(cause), "{why}"),
            _ => panic!("{providers} should give {expected:?}"),
        }
    }
}

#[test]
fn a_name_or_wildcard_selects_its_collections() {
    let collections = [
        SECRETS,
        "/registry/minions",
        "/registry/events",
        "/registry/deployments",
        "/registry/a.io/bs",
    ];
    let cases = [
        ("secrets, nodes", "11000"),
        ("events, bs.a.io", "00101"),
        ("'*.'", "11100"),
        ("'*.apps', '*.a.io'", "00011"),
        ("deployments", "00000"),
        (
            "secrets], providers: [{identity: {}}]}, {resources: ['*.*'",
            "01111",
        ),
    ];
    for (names, expected) in cases {
        let encryption = parse(&format!(
            "{{resources: [{names}], providers: [{{aescbc: {{keys: [$1]}}}}]}}"
        ))
        .unwrap();
        let encrypts = |collection| {
            u8::from(
                encryption
                    .encrypt(collection, KEY, b"{}")
                    .unwrap()
                    .is_some(),
            )
            .to_string()
        };
        assert_eq!(collections.map(encrypts).concat(), expected, "{names}");
        assert_eq!(
            ["/registry/masterleases", "/registry/ranges"]
                .map(encrypts)
                .concat(),
            "00",
            "{names}"
        );
    }
}

#[test]
fn a_wrong_file_is_refused_with_its_cause_and_without_its_secrets() {
    let cases = [
        (
            "secrets",
            "{kms: {name: a, endpoint: 'unix:///a', cachesize: 9}}",
            "Skeg does not have v1",
        ),
        (
            "secrets",
            "{kms: {apiVersion: v2, name: a, endpoint: 'tcp://a'}}",
            "such as unix:///",
        ),
        (
            "secrets",
            "{kms: {apiVersion: v2, name: 'a:b', endpoint: 'unix:///a'}}",
            "without a colon",
        ),
        ("secrets", "", "one provider"),
        ("secrets", "{aescbc: {keys: []}}", "at least one key"),
        (
            "secrets",
            "{aescbc: {keys: [$1]}, identity: {}}",
            "providers[0]",
        ),
        (
            "secrets",
            "{aescbc: {keys: [$1], mode: x}}",
            "unknown field `mode`",
        ),
        ("secrets", "{aescbc: {keys: [aHVudGVy]}}", "keys[0]"),
        (
            "secrets",
            "{secretbox: {keys: [{name: a, secret: aHVudGVy}]}}",
            "must be 32 bytes",
        ),
        ("Secrets", "{identity: {}}", "lower case"),
        ("'*'", "{identity: {}}", "for the core group"),
        ("'secrets.*'", "{identity: {}}", "name its group"),
        ("secrets, '*.'", "{identity: {}}", "overlaps"),
        (
            "'*.'], providers: [{identity: {}}]}, {resources: [secrets",
            "{identity: {}}",
            "masked",
        ),
    ];
    for (names, providers, cause) in cases {
        let why = parse(&format!(
            "{{resources: [{names}], providers: [{providers}]}}"
        ))
        .err()
        .unwrap()
        .to_string();
        assert!(why.contains(cause) && !why.contains("aHVudGVy"), "{why}");
    }
}
