//! Tests of signing and verifying service account tokens, including one that upstream issued.

use rcgen::{KeyPair, SignatureAlgorithm};

use super::*;

const URL: &str = "https://kubernetes.default.svc.cluster.local";

/// A token from a throwaway kube-apiserver 1.34.3, and the public half of its key.
const UPSTREAM_TOKEN: &str = "\
    eyJhbGciOiJFUzI1NiIsImtpZCI6IjhlNU5IOE1HU2haSU9oVjk2c3FJTnVQQ1oyV3oxNkhOQTYxWkdwcGZEMVUifQ.eyJhdWQiOlsiaHR0cHM\
    6Ly9rdWJlcm5ldGVzLmRlZmF1bHQuc3ZjLmNsdXN0ZXIubG9jYWwiXSwiZXhwIjoxNzk4MjA2NzE2LCJpYXQiOjE3OTgyMDMxMTYsImlzcyI6I\
    mh0dHBzOi8va3ViZXJuZXRlcy5kZWZhdWx0LnN2Yy5jbHVzdGVyLmxvY2FsIiwianRpIjoiMmMzNjQ2ZDUtNTFiZS00YTlmLWJjYTgtZTQ0MmR\
    kOGIzOTcxIiwia3ViZXJuZXRlcy5pbyI6eyJuYW1lc3BhY2UiOiJkZWZhdWx0Iiwic2VjcmV0Ijp7Im5hbWUiOiJzIiwidWlkIjoiNmQzOTA4Y\
    WEtMDRjMS00MTlkLWJiZmEtZWZlMzI5ZDZhMGQ0In0sInNlcnZpY2VhY2NvdW50Ijp7Im5hbWUiOiJyb2JvdCIsInVpZCI6IjhlNTA2NjU4LTA\
    3ZjQtNGM1MS05YWEzLWNkYmRiOWYzYjg1ZiJ9fSwibmJmIjoxNzk4MjAzMTE2LCJzdWIiOiJzeXN0ZW06c2VydmljZWFjY291bnQ6ZGVmYXVsd\
    Dpyb2JvdCJ9.2MC9dZ_Kmu6loHoyQiMWylwSEMA-qn9NumOYl4bX2LCLuDjUru_qN9N7pp1hOJzfxZEOP3pG51u63Tr5BZlpCg";
const UPSTREAM_KEY: &str = "\
-----BEGIN PUBLIC KEY-----
MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEATRoo79AuKwtFY+SVp+bmlt8V8aC
FfNpLmiEWdv1kXrTCrQLRBM1rzXpMjl+B1pWH+Bbn4qL6RX/3e1fjm8v6g==
-----END PUBLIC KEY-----
";

fn at(seconds: i64) -> Time {
    Time::from_unix(1_798_203_116 + seconds, 0).unwrap()
}

fn key(algorithm: &'static SignatureAlgorithm) -> SigningKey {
    SigningKey::from_pem(&KeyPair::generate_for(algorithm).unwrap().serialize_pem()).unwrap()
}

fn issuer(other_keys: Vec<PublicKey>) -> Issuer {
    Issuer::new(URL, key(&rcgen::PKCS_ECDSA_P256_SHA256), other_keys)
}

fn reference(name: &str) -> Reference {
    Reference {
        name: name.into(),
        uid: format!("{name}-uid"),
    }
}

fn token(issuer: &Issuer, bound: BoundObjects) -> String {
    let subject = PrivateClaims {
        namespace: "shop".into(),
        account: reference("robot"),
        bound,
        warn_after: None,
    };
    issuer
        .sign(subject, &["api".into(), "vault".into()], "id", at(0), 600)
        .unwrap()
}

fn verify(issuer: &Issuer, token: &str, seconds: i64) -> Result<Option<Verified>, Rejected> {
    issuer.verify(token, &["api".into(), URL.into()], at(seconds))
}

#[test]
fn upstreams_token_verifies_and_its_claims_and_key_are_written_alike() {
    let keys = PublicKey::all_from_pem(UPSTREAM_KEY).unwrap();
    let jwk = value!({
        "use": "sig",
        "kty": "EC",
        "kid": "8e5NH8MGShZIOhV96sqINuPCZ2Wz16HNA61ZGppfD1U",
        "crv": "P-256",
        "alg": "ES256",
        "x": "ATRoo79AuKwtFY-SVp-bmlt8V8aCFfNpLmiEWdv1kXo",
        "y": "0wq0C0QTNa816TI5fgdaVh_gW5-Ki-kV_93tX45vL-o",
    });
    let issuer = issuer(keys);
    assert!(issuer.jwks()["keys"].items().contains(&jwk));
    assert_eq!(
        issuer.discovery("https://keys")["id_token_signing_alg_values_supported"],
        value!(["ES256"])
    );
    let verified = verify(&issuer, UPSTREAM_TOKEN, 0).unwrap().unwrap();
    assert_eq!(
        verified.into_identity().user().name,
        "system:serviceaccount:default:robot"
    );
    let payload = UPSTREAM_TOKEN.split('.').nth(1).unwrap();
    assert_eq!(
        encode(&decode::<Claims>(payload).unwrap()).unwrap(),
        payload
    );
}

#[test]
fn every_kind_of_key_signs_and_verifies() {
    for (algorithm, name) in [
        (&rcgen::PKCS_ECDSA_P256_SHA256, "ES256"),
        (&rcgen::PKCS_ECDSA_P384_SHA384, "ES384"),
        (&rcgen::PKCS_ECDSA_P521_SHA512, "ES512"),
        (&rcgen::PKCS_RSA_SHA256, "RS256"),
    ] {
        let pair = KeyPair::generate_for(algorithm).unwrap();
        let signer = Issuer::new(
            URL,
            SigningKey::from_pem(&pair.serialize_pem()).unwrap(),
            Vec::new(),
        );
        assert_eq!(signer.jwks()["keys"][0]["alg"], name);
        let verifier = issuer(
            PublicKey::all_from_pem(&(pair.public_key_pem() + &pair.serialize_pem())).unwrap(),
        );
        assert_eq!(verifier.jwks()["keys"].items().len(), 2);
        assert!(
            verify(&verifier, &token(&signer, BoundObjects::default()), 0)
                .unwrap()
                .is_some()
        );
    }
    assert!(
        SigningKey::from_pem(
            &KeyPair::generate_for(&rcgen::PKCS_ED25519)
                .unwrap()
                .serialize_pem()
        )
        .is_err()
    );
    assert!(PublicKey::all_from_pem("no key").is_err());
}

#[test]
fn a_token_holds_only_in_its_time_and_for_its_audiences() {
    let issuer = issuer(Vec::new());
    let token = token(&issuer, BoundObjects::default());
    for (seconds, holds) in [(-61, false), (-60, true), (660, true), (661, false)] {
        assert_eq!(
            verify(&issuer, &token, seconds).is_ok(),
            holds,
            "after {seconds} s"
        );
    }
    assert_eq!(
        verify(&issuer, &token, 0)
            .unwrap()
            .unwrap()
            .into_identity()
            .audiences(),
        ["api"]
    );
    assert!(issuer.verify(&token, &["other".into()], at(0)).is_err());
    assert!(issuer.verify(&token, &[], at(0)).is_err());
}

#[test]
fn an_altered_token_is_refused_and_a_foreign_one_is_left_to_others() {
    let ours = issuer(Vec::new());
    let plain = token(&ours, BoundObjects::default());
    let bound = token(
        &ours,
        BoundObjects {
            pod: Some(reference("p")),
            ..BoundObjects::default()
        },
    );
    let [header, payload, _] = parts(&plain);
    let [.., other_signature] = parts(&bound);
    let unsigned = encode(&Header {
        alg: "none".into(),
        kid: String::new(),
    })
    .unwrap();
    let other_key = token(&issuer(Vec::new()), BoundObjects::default());
    for altered in [
        format!("{header}.{payload}.{other_signature}"),
        format!("{unsigned}.{payload}."),
        other_key,
    ] {
        assert!(verify(&ours, &altered, 0).is_err(), "{altered}");
    }
    let elsewhere = Issuer::new(
        "https://elsewhere",
        key(&rcgen::PKCS_ECDSA_P256_SHA256),
        Vec::new(),
    );
    for foreign in [
        "",
        "a.b",
        "a.b.c",
        &token(&elsewhere, BoundObjects::default()),
    ] {
        assert!(verify(&ours, foreign, 0).unwrap().is_none());
    }
}

fn parts(token: &str) -> [&str; 3] {
    token.split('.').collect::<Vec<_>>().try_into().unwrap()
}

#[test]
fn a_pods_token_names_its_node_but_needs_only_its_pod() {
    let issuer = issuer(Vec::new());
    let verified = |bound| verify(&issuer, &token(&issuer, bound), 0).unwrap().unwrap();
    let needs = |token: &Verified| {
        Vec::from_iter(
            token
                .requirements()
                .map(|r| [r.resource, r.namespace, r.name].join("/")),
        )
    };
    let node = BoundObjects {
        node: Some(reference("worker")),
        ..BoundObjects::default()
    };
    assert_eq!(
        needs(&verified(node.clone())),
        ["serviceaccounts/shop/robot", "nodes//worker"]
    );
    let pod = verified(BoundObjects {
        pod: Some(reference("web")),
        ..node
    });
    assert_eq!(needs(&pod), ["serviceaccounts/shop/robot", "pods/shop/web"]);
    let user = value!({
        "username": "system:serviceaccount:shop:robot",
        "uid": "robot-uid",
        "groups": ["system:serviceaccounts", "system:serviceaccounts:shop", "system:authenticated"],
        "extra": {
            "authentication.kubernetes.io/credential-id": ["JTI=id"],
            "authentication.kubernetes.io/node-name": ["worker"],
            "authentication.kubernetes.io/node-uid": ["worker-uid"],
            "authentication.kubernetes.io/pod-name": ["web"],
            "authentication.kubernetes.io/pod-uid": ["web-uid"],
        },
    });
    assert_eq!(pod.into_identity().user().to_value(), user);
}

#[test]
fn a_token_dies_with_its_object() {
    let issuer = issuer(Vec::new());
    let verified = verify(&issuer, &token(&issuer, BoundObjects::default()), 0)
        .unwrap()
        .unwrap();
    let account = verified.requirements().next().unwrap();
    let deleted =
        value!({"metadata": {"uid": "robot-uid", "deletionTimestamp": (at(0).to_string())}});
    assert!(
        account
            .check(Some(&value!({"metadata": {"uid": "robot-uid"}})), at(0))
            .is_ok()
    );
    assert!(account.check(Some(&deleted), at(60)).is_ok());
    assert!(account.check(Some(&deleted), at(61)).is_err());
    assert!(
        account
            .check(Some(&value!({"metadata": {"uid": "another"}})), at(0))
            .is_err()
    );
    assert!(account.check(None, at(0)).is_err());
}
