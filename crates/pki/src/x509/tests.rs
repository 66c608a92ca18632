//! Tests of chain verification, name constraints and host matching.

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, CidrSubnet, CustomExtension, DnType,
    ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, KeyPair, KeyUsagePurpose, NameConstraints,
    date_time_ymd,
};

use super::*;
use crate::pem::certificates;

type Signer = CertifiedIssuer<'static, KeyPair>;
type Change = fn(&mut CertificateParams);

fn now() -> Time {
    "2030-06-01T00:00:00Z".parse().unwrap()
}

/// Issues a certificate that is marked as a CA, as those of `openssl req -x509` are.
fn issue(
    name: &str,
    parent: Option<&Signer>,
    change: impl FnOnce(&mut CertificateParams),
) -> Signer {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    change(&mut params);
    let key = KeyPair::generate().unwrap();
    match parent {
        Some(parent) => CertifiedIssuer::signed_by(params, key, parent).unwrap(),
        None => CertifiedIssuer::self_signed(params, key).unwrap(),
    }
}

fn named(params: &mut CertificateParams, names: &[&str]) {
    let names: Vec<String> = names.iter().map(ToString::to_string).collect();
    params.subject_alt_names = CertificateParams::new(names).unwrap().subject_alt_names;
}

/// Verifies a chain of a root, an intermediate and a server.
fn verdict(
    root: impl FnOnce(&mut CertificateParams),
    middle: Change,
    names: &[&str],
) -> Result<Time, ChainError> {
    let root = issue("root", None, root);
    let middle = issue("middle", Some(&root), middle);
    let leaf = issue("leaf", Some(&middle), |params| named(params, names));
    verify_chain(
        leaf.der(),
        &[middle.der().clone()],
        &[root.der().clone()],
        Usage::Server,
        now(),
    )
}

#[test]
fn every_issuer_of_a_path_must_be_a_current_authority_for_the_purpose() {
    assert!(verdict(|_| {}, |_| {}, &[]).is_ok());
    let faults: [(Change, &str); 6] = [
        (|params| params.is_ca = IsCa::NoCa, "no authority"),
        (|params| params.is_ca = IsCa::ExplicitNoCa, "no authority"),
        (
            |params| params.key_usages = vec![KeyUsagePurpose::DigitalSignature],
            "no authority",
        ),
        (
            |params| params.not_after = date_time_ymd(2030, 1, 1),
            "has expired",
        ),
        (
            |params| params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth],
            "key usage",
        ),
        (
            |params| {
                let mut extension = CustomExtension::from_oid_content(&[1, 2, 3, 4], vec![5, 0]);
                extension.set_criticality(true);
                params.custom_extensions.push(extension);
            },
            "critical extension",
        ),
    ];
    for (fault, why) in faults {
        for outcome in [verdict(fault, |_| {}, &[]), verdict(|_| {}, fault, &[])] {
            let error = outcome.unwrap_err().to_string();
            assert!(error.contains(why), "{error}");
        }
    }
    let last: Change = |params| params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    assert!(verdict(|_| {}, last, &[]).is_ok());
    assert!(verdict(last, |_| {}, &[]).is_err());
}

#[test]
fn a_peer_cannot_bring_its_own_root_or_borrow_a_roots_name() {
    let root = issue("root", None, |_| {});
    let impostor = issue("root", None, |_| {});
    let leaf = issue("leaf", Some(&impostor), |_| {});
    let roots = [root.der().clone()];
    for chain in [&[][..], &[impostor.der().clone()], &[root.der().clone()]] {
        assert!(verify_chain(leaf.der(), chain, &roots, Usage::Client, now()).is_err());
        assert!(verify_chain(impostor.der(), chain, &roots, Usage::Client, now()).is_err());
    }
    let tangle = vec![impostor.der().clone(); 2 * MAX_SIGNATURE_CHECKS];
    assert!(matches!(
        verify_chain(leaf.der(), &tangle, &roots, Usage::Client, now()),
        Err(ChainError::TooLong)
    ));
}

#[test]
fn a_listed_certificate_needs_no_issuer_and_a_dead_end_does_not_hide_a_path() {
    let root = issue("root", None, |_| {});
    let middle = issue("middle", Some(&root), |_| {});
    let namesake = issue("middle", Some(&root), |_| {});
    let leaf = issue("leaf", Some(&middle), |_| {});
    let verify = |chain: &[&Signer], root: &Signer| {
        let chain: Vec<_> = chain.iter().map(|link| link.der().clone()).collect();
        verify_chain(
            leaf.der(),
            &chain,
            &[b"rubbish".to_vec().into(), root.der().clone()],
            Usage::Server,
            now(),
        )
    };
    assert!(verify(&[], &leaf).is_ok());
    assert!(verify(&[], &middle).is_ok());
    assert!(verify(&[&root, &namesake, &middle], &root).is_ok());
    assert!(verify(&[&namesake], &root).is_err());
}

#[test]
fn name_constraints_hold_through_an_intermediate() {
    let constrain = |params: &mut CertificateParams| {
        let range = GeneralSubtree::IpAddress(CidrSubnet::from_v4_prefix([10, 0, 0, 0], 8));
        params.name_constraints = Some(NameConstraints {
            permitted_subtrees: vec![GeneralSubtree::DnsName("shop.test".into()), range],
            excluded_subtrees: vec![GeneralSubtree::DnsName("bank.shop.test".into())],
        });
    };
    for name in ["shop.test", "a.SHOP.test", "10.1.2.3"] {
        assert!(verdict(constrain, |_| {}, &[name]).is_ok(), "{name}");
    }
    for name in [
        "workshop.test",
        "a.bank.shop.test",
        "*.shop.test",
        "11.0.0.1",
        "fd00::1",
    ] {
        assert!(
            verdict(constrain, |_| {}, &["shop.test", name]).is_err(),
            "{name}"
        );
    }
}

#[test]
fn a_host_matches_a_whole_name_one_wildcard_label_or_an_address() {
    let leaf = issue("common.test", None, |params| {
        named(params, &["*.shop.svc", "my_hook", "::1", "192.0.2.1"])
    });
    for host in [
        "hook.shop.svc",
        "HOOK.shop.svc.",
        "my_hook",
        "::1",
        "192.0.2.1",
    ] {
        assert!(check_host(leaf.der(), host).is_ok(), "{host}");
    }
    for host in ["shop.svc", "a.b.shop.svc", "common.test", "192.0.2.2", ""] {
        assert!(check_host(leaf.der(), host).is_err(), "{host}");
    }
}

/// The file holds, in order: a root of version 1 with a P-521 key, an RSA intermediate, a user of
/// version 1 whom that signed with RSA-PSS, a certificate that the user signed, and one that the
/// intermediate signed with SHA-1.
#[test]
fn version_1_may_be_a_user_or_a_listed_root_but_never_an_intermediate() {
    let all = certificates(include_str!("openssl.pem")).unwrap();
    let [root, intermediate, user, forged, weak] = &all[..] else {
        panic!("the file has changed")
    };
    let chain = [intermediate.clone(), user.clone()];
    let verify = |leaf| {
        verify_chain(
            leaf,
            &chain,
            std::slice::from_ref(root),
            Usage::Client,
            now(),
        )
    };
    assert!(verify(user).is_ok());
    assert!(matches!(verify(forged), Err(ChainError::NotAnAuthority(_))));
    assert!(matches!(verify(weak), Err(ChainError::BadSignature(_))));
}
