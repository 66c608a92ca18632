//! Tests of the order of credentials, anonymous access, the front proxy and audiences.

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, date_time_ymd,
};

use super::*;
use crate::{RequestHeaderConfig, TokenFile};

struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    fn trust(&self) -> Reloading<ClientCas> {
        let pem = self.0.pem();
        Reloading::new(Vec::new(), move |_| ClientCas::from_pem(&pem)).unwrap()
    }

    fn peer(&self, name: &str, last_year: i32) -> Peer {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.not_after = date_time_ymd(last_year, 1, 1);
        Peer::new(&[params
            .signed_by(&KeyPair::generate().unwrap(), &self.0)
            .unwrap()
            .der()
            .clone()])
    }
}

fn authenticator(clients: &Authority, proxies: &Authority) -> Authenticator {
    Authenticator {
        front_proxy: FrontProxy {
            authorities: proxies.trust(),
            settings: RequestHeaderConfig::default().with_defaults("gate"),
        },
        client_cas: clients.trust(),
        reloads: Arc::default(),
        tokens: vec![Box::new(TokenFile::parse("secret,ann,1").unwrap())],
        anonymous: Anonymous::At(vec!["/open".into()]),
        audiences: vec!["api".into()],
    }
}

fn request(path: &str, headers: &str) -> Parts {
    let headers = headers
        .split('|')
        .filter_map(|header| header.split_once(':'));
    let request = headers.fold(http::Request::get(path), |request, (name, value)| {
        request.header(name, value)
    });
    request.body(()).unwrap().into_parts().0
}

#[tokio::test]
async fn the_first_valid_credential_wins_and_bad_ones_are_never_anonymous() {
    let clients = Authority::new();
    let proxies = Authority::new();
    let valid = clients.peer("carl", 4000);
    let expired = clients.peer("carl", 2000);
    let none = Peer::default();
    let gate = proxies.peer("gate", 4000);
    let forged = "x-remote-user:root";
    let socket = |protocols| {
        format!("upgrade:WebSocket|sec-websocket-protocol:{protocols}").replace('$', TOKEN_PROTOCOL)
    };
    let authenticator = authenticator(&clients, &proxies);
    for (peer, headers, expected) in [
        (&valid, "authorization:Bearer secret", Some("carl")),
        (&valid, "authorization:Bearer wrong", Some("carl")),
        (&expired, "authorization:Bearer secret", Some("ann")),
        (&expired, "authorization:Basic abc", None),
        (&expired, "", None),
        (&clients.peer("", 4000), "", Some(ANONYMOUS)),
        (&none, "authorization: bEaReR secret more", Some("ann")),
        (&none, "authorization:Bearer wrong", None),
        (&none, "authorization:Bearer  secret", Some(ANONYMOUS)),
        (&none, "authorization:Bearer", Some(ANONYMOUS)),
        (&none, "authorization:Basic secret", Some(ANONYMOUS)),
        (&none, "", Some(ANONYMOUS)),
        (&gate, forged, Some("root")),
        (&gate, "", None),
        (&gate, "authorization:Bearer secret", Some("ann")),
        (&proxies.peer("gate", 2000), forged, None),
        (&proxies.peer("other", 4000), forged, None),
        (&Authority::new().peer("gate", 4000), forged, None),
        (&clients.peer("gate", 4000), forged, Some("gate")),
        (&none, forged, Some(ANONYMOUS)),
        (&none, &socket("$c2VjcmV0, v5.channel.k8s.io"), Some("ann")),
        (&none, &socket("v5.channel.k8s.io"), Some(ANONYMOUS)),
        (&none, &socket("$c2VjcmV0"), None),
        (
            &none,
            &socket("$c2VjcmV0,$c2VjcmV0,v5.channel.k8s.io"),
            None,
        ),
        (&none, &socket("$d3Jvbmc,v5.channel.k8s.io"), None),
        (&none, &socket("$!,v5.channel.k8s.io"), None),
    ] {
        let user = authenticator
            .authenticate(peer, &request("/open", headers))
            .await
            .ok();
        assert_eq!(
            user.as_ref().map(|user| user.name.as_str()),
            expected,
            "{headers}"
        );
    }
    let mut binary = request("/open", "");
    binary.headers.insert(
        AUTHORIZATION,
        HeaderValue::from_bytes(b"Bearer \xff").unwrap(),
    );
    for refused in [binary, request("/open/", ""), request("/", "")] {
        assert!(
            authenticator.authenticate(&none, &refused).await.is_err(),
            "{refused:?}"
        );
    }
}

#[tokio::test]
async fn a_front_proxy_names_every_part_of_its_user() {
    let proxies = Authority::new();
    let headers = "x-remote-user:ann|x-remote-uid:7|x-remote-group:a|x-remote-group:|x-remote-group:b,c\
        |X-Remote-Extra-Example.com%2FScope:read|x-remote-extra-example.com%2fscope:write";
    let authenticator = authenticator(&Authority::new(), &proxies);
    let gate = proxies.peer("gate", 4000);
    let expected = skeg_object::value!({
        "username": "ann", "uid": "7", "groups": ["a", "b,c", "system:authenticated"],
        "extra": {"example.com/scope": ["read", "write"]},
    });
    assert_eq!(
        authenticator
            .authenticate(&gate, &request("/", headers))
            .await
            .unwrap()
            .to_value(),
        expected
    );
}

#[tokio::test]
async fn a_token_without_audiences_is_only_for_the_api_server() {
    let authenticator = authenticator(&Authority::new(), &Authority::new());
    assert_eq!(
        authenticator
            .review("secret", &[])
            .await
            .unwrap()
            .audiences(),
        ["api"]
    );
    assert_eq!(
        authenticator
            .review("secret", &["vault".into(), "api".into()])
            .await
            .unwrap()
            .audiences(),
        ["api"]
    );
    assert!(
        authenticator
            .review("secret", &["vault".into()])
            .await
            .is_err()
    );
}
