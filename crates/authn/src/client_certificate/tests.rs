//! Tests of verifying client certificates and of reading their users.

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, date_time_ymd,
};

use super::*;

type Signer = CertifiedIssuer<'static, KeyPair>;

fn time(text: &str) -> Time {
    text.parse().unwrap()
}

fn now() -> Time {
    time("2030-06-01T00:00:00Z")
}

fn params(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

fn authority(name: &str, parent: Option<&Signer>, last_year: i32) -> Signer {
    let mut params = params(name);
    let key = KeyPair::generate().unwrap();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.not_after = date_time_ymd(last_year, 12, 31);
    match parent {
        Some(parent) => CertifiedIssuer::signed_by(params, key, parent).unwrap(),
        None => CertifiedIssuer::self_signed(params, key).unwrap(),
    }
}

fn leaf(issuer: &Signer, change: impl FnOnce(&mut CertificateParams)) -> CertificateDer<'static> {
    let mut params = params("ann");
    change(&mut params);
    params
        .signed_by(&KeyPair::generate().unwrap(), issuer)
        .unwrap()
        .der()
        .clone()
}

fn name(root: &Signer, chain: &[CertificateDer<'_>]) -> Result<Option<Str>, Rejected> {
    let peer = ClientCas::from_pem(&root.pem())
        .unwrap()
        .verify(chain, now());
    Ok(peer.user_at(now())?.map(|user| user.name.clone()))
}

#[test]
fn a_version_1_certificate_gives_its_name_groups_uid_and_fingerprint() {
    let pem = include_str!("version-1.pem");
    let chain = &certificates(pem).unwrap()[..1];
    let mut cas = ClientCas::from_pem(&pem[pem.rfind("-----BEGIN").unwrap()..]).unwrap();
    let user = cas.verify(chain, now()).user_at(now()).unwrap().unwrap();
    assert_eq!((user.name.as_str(), user.uid.as_str()), ("ann", "42"));
    assert_eq!(user.groups, ["dev", "ops", "system:authenticated"]);
    assert_eq!(
        user.extra[CREDENTIAL_ID],
        ["X509SHA256=1e6b6e0848e1b2517606012ae447a92043269ce1810d7cc5dbeb0f4127c0faa1"]
    );

    cas.ignores_uids = true;
    let user = cas.verify(chain, now()).user_at(now()).unwrap().unwrap();
    assert_eq!((user.name.as_str(), user.uid.as_str()), ("ann", ""));

    let mut edited = chain[0].to_vec();
    let group = edited.windows(3).position(|bytes| bytes == b"ops").unwrap();
    edited[group] = b'O';
    assert!(cas.verify(&[edited.into()], now()).user_at(now()).is_err());
    assert!(name(&authority("test-ca", None, 2040), chain).is_err());
}

#[test]
fn only_a_current_client_certificate_from_a_trusted_authority_counts() {
    let root = authority("root", None, 2040);
    assert_eq!(name(&root, &[leaf(&root, |_| {})]), Ok(Some("ann".into())));
    assert_eq!(
        name(
            &root,
            &[leaf(&root, |leaf| leaf
                .distinguished_name
                .push(DnType::CommonName, ""))]
        ),
        Ok(Some("".into()))
    );
    let uid = DnType::CustomDnType(vec![1, 3, 6, 1, 4, 1, 57683, 2]);
    for refused in [
        leaf(&authority("root", None, 2040), |_| {}),
        leaf(&root, |leaf| leaf.not_after = date_time_ymd(2030, 5, 31)),
        leaf(&root, |leaf| leaf.not_before = date_time_ymd(2030, 6, 2)),
        leaf(&root, |leaf| {
            leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth]
        }),
        leaf(&root, |leaf| leaf.distinguished_name.push(uid, "")),
        b"rubbish".to_vec().into(),
    ] {
        assert!(name(&root, &[refused]).is_err());
    }
    let expired_root = authority("root", None, 2029);
    assert!(name(&expired_root, &[leaf(&expired_root, |_| {})]).is_err());
}

#[test]
fn a_client_cannot_issue_certificates() {
    let root = authority("root", None, 2040);
    let client =
        CertifiedIssuer::signed_by(params("client"), KeyPair::generate().unwrap(), &root).unwrap();
    assert!(name(&root, &[leaf(&client, |_| {}), client.der().clone()]).is_err());
}

#[test]
fn a_connection_stops_counting_when_any_link_of_its_chain_expires() {
    let other_root = authority("other", None, 2040);
    let root = authority("root", None, 2040);
    let intermediate = authority("intermediate", Some(&root), 2031);
    let cas = ClientCas::from_pem(&(other_root.pem() + &root.pem())).unwrap();
    let peer = cas.verify(
        &[leaf(&intermediate, |_| {}), intermediate.der().clone()],
        now(),
    );
    assert!(
        peer.user_at(time("2031-12-30T00:00:00Z"))
            .unwrap()
            .is_some()
    );
    assert!(peer.user_at(time("2032-01-01T00:00:00Z")).is_err());
}

#[test]
fn a_merged_bundle_has_each_live_authority_once() {
    let [old, expired, kept, new] =
        [2040, 2029, 2040, 2040].map(|year| authority("root", None, year).pem());
    let cas = ClientCas::from_pem(&[&*new, &kept].concat()).unwrap();
    assert_eq!(
        cas.merge_into_bundle(&[&*old, &expired, &kept].concat(), now()),
        [old, kept, new].concat()
    );
}
