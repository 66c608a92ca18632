//! Tokens from issuers outside the cluster: the `--oidc-*` flags and `--authentication-config`.

use std::sync::{Arc, Mutex};

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::rsa::KeySize;
use aws_lc_rs::signature::{
    ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair, RSA_PKCS1_SHA256, RsaKeyPair,
};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use skeg_object::{Time, Value, value};

use crate::client::holds;
use crate::commands::assert_refused;
use crate::credentials::whoami;
use crate::server::{Server, up};
use crate::service::Service;

fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

enum Key {
    Rsa(RsaKeyPair),
    Curve(EcdsaKeyPair),
}

impl Key {
    fn on_curve() -> Self {
        Self::Curve(EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).unwrap())
    }

    fn public(&self) -> Value {
        match self {
            Self::Rsa(pair) => {
                let modulus = pair.public_key().modulus();
                value!({
                    "kty": "RSA",
                    "n": (encode(modulus.big_endian_without_leading_zero())),
                    "e": "AQAB",
                })
            }
            Self::Curve(pair) => {
                let (x, y) = pair.public_key().as_ref()[1..].split_at(32);
                value!({"kty": "EC", "crv": "P-256", "x": (encode(x)), "y": (encode(y))})
            }
        }
    }

    fn sign(&self, claims: &Value) -> String {
        let algorithm = if matches!(self, Self::Rsa(_)) {
            "RS256"
        } else {
            "ES256"
        };
        let message = format!(
            "{}.{}",
            encode(value!({"alg": algorithm}).to_string()),
            encode(claims.to_string())
        );
        let random = SystemRandom::new();
        let mut signature = vec![0; 256];
        match self {
            Self::Rsa(pair) => pair
                .sign(
                    &RSA_PKCS1_SHA256,
                    &random,
                    message.as_bytes(),
                    &mut signature,
                )
                .unwrap(),
            Self::Curve(pair) => {
                signature = pair
                    .sign(&random, message.as_bytes())
                    .unwrap()
                    .as_ref()
                    .to_vec()
            }
        }
        format!("{message}.{}", encode(signature))
    }
}

struct Issuer {
    service: Service,
    published: Arc<Mutex<Vec<Value>>>,
}

impl Issuer {
    fn with(keys: &[&Key]) -> Self {
        let published = Arc::new(Mutex::new(
            keys.iter().map(|key| key.public()).collect::<Vec<_>>(),
        ));
        let keys = published.clone();
        let service = Service::start(move |url, _| {
            match url.strip_suffix("/.well-known/openid-configuration") {
                Some(base) => (
                    200,
                    value!({"issuer": base, "jwks_uri": (format!("{base}/keys"))}),
                ),
                None => (200, value!({"keys": (keys.lock().unwrap().clone())})),
            }
        });
        Self { service, published }
    }

    /// The claims of a valid token, with `changes` applied. A null there removes a claim.
    fn claims(&self, changes: Value) -> Value {
        let url = &*self.service.url;
        let end = Time::now().unix() + 3600;
        let mut claims =
            value!({"iss": url, "aud": "cluster", "exp": end, "sub": "ann", "tenant": "blue"});
        for (name, claim) in changes.as_map().unwrap().iter() {
            claims.set(name, claim.clone());
        }
        claims
            .as_map_mut()
            .unwrap()
            .retain(|_, claim| !claim.is_null());
        claims
    }

    /// Writes an AuthenticationConfiguration for this issuer, with `rest` after the lines about the
    /// issuer itself.
    fn configure(&self, rest: &str) -> String {
        let roots =
            Value::from(std::fs::read_to_string(self.service.files.path("ca.crt")).unwrap());
        let head = "apiVersion: apiserver.config.k8s.io/v1\nkind: AuthenticationConfiguration";
        let issuer = format!(
            "{{url: '{}', audiences: [cluster], certificateAuthority: {roots}}}",
            self.service.url
        );
        self.service.write(
            "authentication.yaml",
            format!("{head}\njwt:\n- issuer: {issuer}\n{rest}"),
        )
    }
}

fn user(server: &Server, token: &str) -> Result<Value, u16> {
    whoami(&server.stranger().bearing(token))
}

const BY_SUBJECT: &str = "  claimMappings: {username: {claim: sub, prefix: ''}}\n";

#[test]
fn by_flags_only_a_current_token_for_this_cluster_from_its_issuer_is_a_user() {
    let key = Key::Rsa(RsaKeyPair::generate(KeySize::Rsa2048).unwrap());
    let other_algorithm = Key::on_curve();
    let issuer = Issuer::with(&[&key, &other_algorithm]);
    let url = &issuer.service.url;
    let roots = issuer.service.files.path("ca.crt");
    let now = Time::now().unix();
    let flags = "--oidc-client-id=cluster --oidc-groups-claim=teams --oidc-groups-prefix=sso: \
        --oidc-required-claim=tenant=blue --oidc-issuer-url";
    let flags =
        Vec::from_iter(
            flags
                .split(' ')
                .chain([url, "--oidc-ca-file", roots.to_str().unwrap()]),
        );
    let server = Server::with(&flags);
    assert!(issuer.service.received().is_empty());

    let claims = issuer.claims(value!({"aud": ["other", "cluster"], "teams": ["a", "b"]}));
    let groups = value!(["sso:a", "sso:b", "system:authenticated"]);
    let token = key.sign(&claims);
    let name = format!("{url}#ann");
    assert_eq!(
        user(&server, &token),
        Ok(value!({"username": name, "groups": groups}))
    );

    for changes in [
        value!({"exp": (now - 1)}),
        value!({"exp": null}),
        value!({"nbf": (now + 3600)}),
        value!({"aud": "other"}),
        value!({"aud": null}),
        value!({"iss": (format!("{url}/other"))}),
        value!({"tenant": "red"}),
        value!({"tenant": null}),
        value!({"sub": ""}),
        value!({"teams": [1]}),
    ] {
        assert_eq!(
            user(&server, &key.sign(&issuer.claims(changes.clone()))),
            Err(401),
            "{changes}"
        );
    }
    let [header, payload, signature] = token.split('.').collect::<Vec<_>>()[..] else {
        panic!("{token}")
    };
    let altered = format!(
        "{header}.{}.{signature}",
        encode(issuer.claims(value!({"sub": "bob"})).to_string())
    );
    let unsigned = format!("{}.{payload}.", encode(r#"{"alg": "none"}"#));
    for token in [altered, unsigned, other_algorithm.sign(&claims)] {
        assert_eq!(user(&server, &token), Err(401), "{token}");
    }
}

#[test]
fn a_key_counts_once_its_issuer_publishes_it_and_a_known_one_needs_no_fetch() {
    let old = Key::on_curve();
    let new = Key::on_curve();
    let issuer = Issuer::with(&[&old]);
    let server = Server::with(&["--authentication-config", &issuer.configure(BY_SUBJECT)]);
    let is_accepted = |key: &Key| user(&server, &key.sign(&issuer.claims(value!({})))).is_ok();
    assert_eq!([&old, &old].map(is_accepted), [true, true]);
    assert_eq!(issuer.service.received().len(), 2);
    assert!(!is_accepted(&new));
    *issuer.published.lock().unwrap() = vec![new.public()];
    assert_eq!([&new, &old].map(is_accepted), [true, false]);

    let hash = |text: &str| {
        let sum = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, text.as_bytes());
        String::from_iter(sum.as_ref().iter().map(|byte| format!("{byte:02x}")))
    };
    let keys = hash(&value!({"keys": [(new.public())]}).to_string());
    let issuer = format!(r#"jwt_issuer_hash="sha256:{}""#, hash(&issuer.service.url));
    let metrics = server.admin().get("/metrics").text();
    for line in [
        format!(r#"jwks_fetch_last_key_set_info{{hash="sha256:{keys}",{issuer}}} 1"#),
        format!(r#"jwks_fetch_last_timestamp_seconds{{{issuer},result="success"}}"#),
    ] {
        assert!(metrics.contains(&line), "{line}");
    }
}

#[test]
fn an_issuer_with_a_certificate_from_another_authority_is_not_believed() {
    let key = Key::on_curve();
    let other = Issuer::with(&[]);
    let issuer = Issuer::with(&[&key]);
    std::fs::copy(
        other.service.files.path("ca.crt"),
        issuer.service.files.path("ca.crt"),
    )
    .unwrap();
    let server = Server::with(&["--authentication-config", &issuer.configure(BY_SUBJECT)]);
    assert_eq!(
        user(&server, &key.sign(&issuer.claims(value!({})))),
        Err(401)
    );
}

#[test]
fn a_file_maps_and_checks_claims_in_cel_and_is_followed_as_it_changes() {
    let key = Key::on_curve();
    let issuer = Issuer::with(&[&key]);
    let rules = r#"  claimValidationRules: [{expression: "claims.tenant != 'red'"}]
  claimMappings:
    username: {expression: claims.sub.lowerAscii()}
    groups: {expression: "claims.?roles.orValue('').split(',')"}
    uid: {claim: tenant}
    extra: [{key: example.com/tenant, valueExpression: claims.tenant}]
  userValidationRules: [{expression: "!user.username.startsWith('system:')"}]
anonymous: {enabled: true, conditions: [{path: /livez}]}
"#;
    let server = Server::with(&["--authentication-config", &issuer.configure(rules)]);
    let with = |changes| user(&server, &key.sign(&issuer.claims(changes)));
    let groups = value!(["a", "b", "system:authenticated"]);
    let ann = value!({
        "username": "ann",
        "uid": "blue",
        "groups": groups,
        "extra": {"example.com/tenant": ["blue"]},
    });
    assert_eq!(with(value!({"sub": "Ann", "roles": "a,b"})), Ok(ann));
    for changes in [
        value!({"tenant": "red"}),
        value!({"tenant": null}),
        value!({"sub": "System:node:a"}),
    ] {
        assert_eq!(with(changes.clone()), Err(401), "{changes}");
    }
    assert_eq!(
        ["/livez", "/version"].map(|path| server.stranger().get(path).code),
        [200, 401]
    );

    issuer.configure(&rules.replace("'red'", "'blue'"));
    holds(|| with(value!({"tenant": "red"})).is_ok()).unwrap();
    assert_eq!(with(value!({})), Err(401));
}

#[test]
fn a_wrong_file_stops_the_start_with_the_field_and_the_cause() {
    let issuer = Issuer::with(&[]);
    let folder = tempfile::tempdir().unwrap();
    for (rest, cause) in [
        (
            "",
            "jwt[0].claimMappings.username: it needs a claim or an expression",
        ),
        ("  claimMapings: {}", "claimMapings"),
        (
            "  claimMappings: {username: {claim: sub}}",
            "username.prefix: is required",
        ),
        (
            "  claimMappings: {username: {expression: 'claims.('}}",
            "jwt[0].claimMappings.username.expression: ",
        ),
        (
            "  claimMappings: {username: {expression: claims.email}}",
            "claims.email_verified must be used too",
        ),
        (
            &format!("{BY_SUBJECT}  userValidationRules: [{{expression: user.uid}}]"),
            "Rules[0].expression: ",
        ),
        (
            &format!("{BY_SUBJECT}- issuer: {{url: 'http://a'}}\n{BY_SUBJECT}"),
            "jwt[1].issuer.url: must be an https",
        ),
    ] {
        let flags = ["--authentication-config", &issuer.configure(rest)];
        assert_refused(up(folder.path(), &flags), folder.path(), cause);
    }
    let flags = ["--oidc-issuer-url=http://a", "--oidc-client-id=a"];
    assert_refused(
        up(folder.path(), &flags),
        folder.path(),
        "--oidc-issuer-url: url: must be an https",
    );
}
