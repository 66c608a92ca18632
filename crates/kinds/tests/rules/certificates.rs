//! Tests of the kinds in the `certificates.k8s.io` group.

use rcgen::{CertificateParams, KeyPair};
use skeg_schema::Bytes;

use crate::harness::Subject;

const APPROVED: &str = "conditions: [{type: Approved, status: 'True', reason: Fine}]";

fn request() -> Subject {
    let pem = CertificateParams::default()
        .serialize_request(&KeyPair::generate().unwrap())
        .unwrap()
        .pem()
        .unwrap();
    let fields = format!(
        "spec: {{request: {}, signerName: example.com/a, usages: [any]}}",
        Bytes::encode(pem.as_bytes())
    );
    Subject::cluster_wide("certificates.k8s.io/v1 CertificateSigningRequest", &fields)
}

fn certificate() -> String {
    let pem = rcgen::generate_simple_self_signed([]).unwrap().cert.pem();
    format!("certificate: {}", Bytes::encode(pem.as_bytes()))
}

#[test]
fn a_request_is_signed_by_its_key_and_names_a_signer() {
    let mut der = CertificateParams::default()
        .serialize_request(&KeyPair::generate().unwrap())
        .unwrap()
        .der()
        .to_vec();
    *der.last_mut().unwrap() ^= 1;
    let forged = format!(
        "-----BEGIN CERTIFICATE REQUEST-----\n{}\n-----END CERTIFICATE REQUEST-----\n",
        Bytes::encode(&der).text()
    );
    let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P521_SHA512).unwrap();
    let rare = CertificateParams::default()
        .serialize_request(&key)
        .unwrap()
        .pem()
        .unwrap();
    request().at("spec").creates(&[
        (&format!("request: {}", Bytes::encode(rare.as_bytes())), ""),
        (
            &format!("request: {}", Bytes::encode(forged.as_bytes())),
            "Invalid .request",
        ),
        (
            &certificate().replace("certificate:", "request:"),
            "Invalid .request",
        ),
        (
            "usages: [any, any, none]",
            "Duplicate .usages[1], NotSupported .usages[2]",
        ),
        (
            "{signerName: local/a, expirationSeconds: 599}",
            "Invalid .signerName, Invalid .expirationSeconds",
        ),
        (
            "signerName: kubernetes.io/legacy-unknown",
            "Invalid .signerName",
        ),
    ]);
    for subresource in ["", "status", "approval"] {
        request().at("spec").becomes_through(
            subresource,
            &[("signerName: example.com/b", "signerName: example.com/a")],
        );
    }
    assert_eq!(request().field("spec.signerName").unwrap(), "example.com/a");
}

#[test]
fn only_an_approver_decides_and_only_once() {
    let pending = request().at("status");
    let approved = request().at("status").with(APPROVED);
    pending.becomes_through("", &[(APPROVED, "conditions: null")]);
    pending.updates_through(
        "status",
        &[
            (APPROVED, "Forbidden .conditions"),
            ("conditions: [{type: Failed, status: 'True'}]", ""),
        ],
    );
    pending.updates_through(
        "approval",
        &[
            (APPROVED, ""),
            (
                "conditions: [{type: Denied, status: 'False'}]",
                "NotSupported .conditions[0].status",
            ),
        ],
    );
    approved.updates_through(
        "approval",
        &[
            ("conditions: []", "Forbidden .conditions"),
            (
                "conditions: [{type: Approved, status: 'True'}, {type: Denied, status: 'True'}]",
                "Invalid .conditions",
            ),
        ],
    );
    approved.becomes_through(
        "status",
        &[(
            &APPROVED.replace("Fine", "Other"),
            "conditions: [{reason: Fine}]",
        )],
    );
}

#[test]
fn only_a_signer_issues_and_only_once() {
    let approved = request().at("status").with(APPROVED);
    approved.becomes_through("approval", &[(&certificate(), "certificate: null")]);
    approved.updates_through(
        "status",
        &[
            (&certificate(), ""),
            ("certificate: YQ==", "Invalid .certificate"),
        ],
    );
    approved
        .with(&certificate())
        .updates_through("status", &[(&certificate(), "Forbidden .certificate")]);
    approved.shows(&[
        (&certificate(), "5m|example.com/a||<none>|Approved,Issued"),
        ("conditions: []", "5m|example.com/a||<none>|Pending"),
    ]);
}
