//! Encryption at rest.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::process::Signal;
use skeg_object::value;

use crate::client::CONFIG_MAPS;
use crate::server::{Server, up};

#[test]
fn data_is_encrypted_rotated_and_decrypted_by_restarts_and_a_missing_key_loses_nothing() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let configure = |providers: &[&str]| {
        let provider = |name: &&str| match *name {
            "identity" => "{identity: {}}".to_owned(),
            _ => format!(
                "{{{name}: {{keys: [{{name: k, secret: {}}}]}}}}",
                BASE64_STANDARD.encode([7; 32])
            ),
        };
        let providers = providers
            .iter()
            .map(provider)
            .collect::<Vec<_>>()
            .join(", ");
        let head =
            "\u{feff}apiVersion: apiserver.config.k8s.io/v1\r\nkind: EncryptionConfiguration";
        fs::write(
            &file,
            format!("{head}\r\nresources: [{{resources: [configmaps], providers: [{providers}]}}]"),
        )
        .unwrap();
    };
    let flags = [
        "--encryption-provider-config",
        file.path().to_str().unwrap(),
    ];
    configure(&["identity"]);
    let mut server = Server::with(&flags);
    let first = server.admin().create(
        CONFIG_MAPS,
        value!({"metadata": {"name": "a"}, "data": {"a": "hunter2"}}),
    );
    server.stop(Signal::TERM);
    let store = server.data_dir().join("store.redb");
    let holds = |text: &str| {
        fs::read(&store)
            .unwrap()
            .windows(text.len())
            .any(|it| it == text.as_bytes())
    };

    let steps: [(&[&str], _); 6] = [
        (&["aescbc"], Err("no identity provider")),
        (&["aescbc", "identity"], Ok("k8s:enc:aescbc:v1:k:")),
        (&["aesgcm", "identity"], Err("the aescbc key \"k\"")),
        (&["aesgcm", "aescbc"], Ok("k8s:enc:aesgcm:v1:k:")),
        (&["secretbox", "aesgcm"], Ok("k8s:enc:secretbox:v1:k:")),
        (&["identity", "secretbox"], Ok("hunter2")),
    ];
    for (providers, expected) in steps {
        configure(providers);
        let before = fs::read(&store).unwrap();
        if let Err(cause) = expected {
            let refusal =
                String::from_utf8(up(server.data_dir(), &flags).output().unwrap().stderr).unwrap();
            assert!(
                refusal.contains("/registry/configmaps/") && refusal.contains(cause),
                "{refusal}"
            );
            assert!(fs::read(&store).unwrap() == before);
            continue;
        }
        server.resume();
        assert_eq!(
            server.admin().get(&format!("{CONFIG_MAPS}/a")).expect(200),
            first
        );
        server.admin().create(
            CONFIG_MAPS,
            value!({"metadata": {"generateName": "b"}, "data": {"a": "hunter2"}}),
        );
        server.stop(Signal::TERM);
        let found: Vec<_> = steps
            .iter()
            .filter_map(|(_, mark)| mark.ok().filter(|mark| holds(mark)))
            .collect();
        assert_eq!(found, [expected.unwrap()]);
    }
}
