//! Tests of ClusterTrustBundles and PodCertificateRequests.

use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, PublicKeyData, SigningKey};
use skeg_object::{Time, value};
use skeg_release::Minor;
use skeg_schema::Bytes;

use crate::harness::Subject;

const POD: &str = "signerName: example.com/a, podName: web, podUID: pod-uid, nodeName: one, \
                   nodeUID: u, serviceAccountName: default, serviceAccountUID: u";
/// An RSA key of 3072 bits, and its PSS signature of `pod-uid` with the longest salt.
const RSA_KEY: &str = "\
    MIIBojANBgkqhkiG9w0BAQEFAAOCAY8AMIIBigKCAYEAru0y1maucxLTdp7PLAR/1a6pyGdrB6fXRPI/HRWZc0ZuTbFm\
    2/xkiPgphuQpSYbKl7G/C3AkLAcdAdfHLknILDz9kMCUEksbSKTvyApczuj8IAqrF/dkLJS8mq0TgVEonfCZ4P2AGbxU\
    HvTBv6nXTDR9Ba5PYv/gyEE+lMMTBiA+QVO+BTmWSTgZYgaVuZ7OoIDfjIgwXG2AbwBURoIRwKFyToZKB6hJwnM1woGt\
    48CKYskyEJJdyoJi8dd7JSEVZvePIKENHo7QpiYVKf4oPTbzimgsdLOyZEkWMkN2ScuINIqtpH4U6lJm3dIgdPnOGiAM\
    dbyIstfhMVGrQ5nnMog7Bag55uAeEHM8qXLkpKD9I5ncOMZsZL/+LoXKfbumGjTTI1vOBjSGz/SUTB4cATbrGJePBGhL\
    jKZ8KEU5/t9mLcLGpX83+szeu3hVUF35qdd6P/wHiq+z1lZqpo+JxfxPMEmjd9pgh1sas1eUk6XoTo+tihl5bgLB2zEd\
    wr/DAgMBAAE=";
const RSA_PROOF: &str = "\
    F8SSY0didvxwhx5kYO7C/9ydqZWsBsGwLMfpc+E/oY2i+SvVlbfweQW2Zz1Mb8VcOyEl1O0F058odgiIbMbp4d9JZDsr\
    1IPBaaQBzH0Ky2GpGWwF9tZJP5sBWkEIvpedvB4+PPlydAVjMPJTYqmG5jwn3PIzrqUNs+JPZMOnNSIlYgtebB3Dk3GS\
    SeToNB04kDFWx/xqXgFGH4dz51SEmVHzXlrJ1S/0DgL0pIRzqDc3Ki8LiKprUAuIViPjjrEkxoksIE31YLwoOTasp07J\
    tw3oMu5zI3h6QqHSVYRfrcpoK26y/ajgKzLrN0bJNSPg7WKmZi+MRZtM5DQOFX/iZgxq6ShwCCzig2uFsl3DMOwlXTtv\
    hDQKzocuDB8NTKMVmSEU8p0YXowiF0YeHzQJodOcyCybgvEIngn7UvlsUWus2FTGyD9trHIVn5RYCW6S7o0AQRyrHn34\
    QXky5Uo8ti6ehoIIvWiLNTPQY5HWmGKfLpNRd0iWcM6lPc9Iml6S";

fn condition(kind: &str) -> String {
    format!(
        "conditions: [{{type: {kind}, status: 'True', reason: Done, \
         lastTransitionTime: '2024-01-01T00:00:00Z'}}]"
    )
}

fn stub(key: &KeyPair) -> Vec<u8> {
    let request = CertificateParams::default().serialize_request(key).unwrap();
    request.der().to_vec()
}

fn request(key: &KeyPair) -> Subject {
    let stub = Bytes::encode(&stub(key));
    let fields = format!("spec: {{{POD}, stubPKCS10Request: {stub}}}");
    Subject::namespaced("certificates.k8s.io/v1 PodCertificateRequest", &fields).on(Minor::V1_37)
}

/// The status that issues a certificate for `key`, valid from `start` for `lifetime` seconds.
fn issued(key: &KeyPair, start: Time, lifetime: i64) -> String {
    let epoch = rcgen::date_time_ymd(1970, 1, 1);
    let at = |time: Time| epoch + std::time::Duration::from_secs(time.unix().unsigned_abs());
    let end = start.plus_seconds(lifetime);
    let mut params = CertificateParams::default();
    params.not_before = at(start);
    params.not_after = at(end);
    let chain = params.self_signed(key).unwrap().pem();
    format!(
        "{{{}, certificateChain: {chain:?}, notBefore: '{start}', notAfter: '{end}', \
         beginRefreshAt: '{}'}}",
        condition("Issued"),
        start.plus_seconds(900),
    )
}

#[test]
fn a_trust_bundle_holds_distinct_authorities_under_its_signers_name() {
    let key = KeyPair::generate().unwrap();
    let mut params = CertificateParams::default();
    let leaf = params.self_signed(&key).unwrap().pem();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let root = params.self_signed(&key).unwrap().pem();
    let holding = |pem: &str| value!({"spec": {"trustBundle": pem}}).to_string();
    let bundle =
        Subject::cluster_wide("certificates.k8s.io/v1 ClusterTrustBundle", &holding(&root));
    let bundle = bundle.on(Minor::V1_37);
    let refused = "Invalid spec.trustBundle";
    bundle.creates(&[
        (&holding(&format!("A comment\n{root}")), ""),
        (&holding("text"), refused),
        (&holding(&leaf), refused),
        (&holding(&root.repeat(2)), refused),
        (&holding(&format!("{root}{}", key.serialize_pem())), refused),
        (&holding(&root.replacen('\n', "\nA: b\n\n", 1)), refused),
        ("spec: {signerName: example.com/a}", "Invalid metadata.name"),
        (
            "metadata: {name: 'example.com:a:b'}",
            "Invalid metadata.name",
        ),
        (
            "{metadata: {name: 'example.com:a:b'}, spec: {signerName: example.com/a}}",
            "",
        ),
    ]);
}

#[test]
fn a_request_proves_that_the_kubelet_has_the_key() {
    // A proof is always over SHA-256, which `rcgen` uses only with this curve.
    let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let mut forged = stub(&key);
    *forged.last_mut().unwrap() ^= 1;
    let forged = format!("stubPKCS10Request: {}", Bytes::encode(&forged));
    request(&key).at("spec").creates(&[
        (&forged, "Invalid .stubPKCS10Request"),
        ("stubPKCS10Request: null", "Invalid spec"),
        ("maxExpirationSeconds: 90000", ""),
        (
            "{signerName: kubernetes.io/a, maxExpirationSeconds: 90000}",
            "Invalid .maxExpirationSeconds",
        ),
        (
            "unverifiedUserAnnotations: {plain: a}",
            "Invalid .unverifiedUserAnnotations",
        ),
    ]);
    let public = Bytes::encode(&key.subject_public_key_info());
    let proof = Bytes::encode(&key.sign(b"pod-uid").unwrap());
    for (public, proof) in [(public.text(), proof.text()), (RSA_KEY, RSA_PROOF)] {
        let fields =
            format!("spec: {{{POD}, pkixPublicKey: '{public}', proofOfPossession: '{proof}'}}");
        let older =
            Subject::namespaced("certificates.k8s.io/v1beta1 PodCertificateRequest", &fields);
        older.on(Minor::V1_35).at("spec").creates(&[
            ("podName: other", ""),
            ("podUID: other", "Invalid .proofOfPossession"),
            ("pkixPublicKey: AAAA", "Invalid .pkixPublicKey"),
        ]);
    }
}

#[test]
fn a_signer_decides_once_and_for_the_requested_key() {
    let key = KeyPair::generate().unwrap();
    let status = request(&key).at("status");
    let now = Time::now();
    status.updates_through(
        "status",
        &[
            (&issued(&key, now, 3600), ""),
            (&issued(&key, now, 3599), "Invalid .certificateChain"),
            (&issued(&key, now, 86_401), "Invalid .certificateChain"),
            (
                &issued(&key, now.plus_seconds(-400), 3600),
                "Invalid .notBefore",
            ),
            (
                &issued(&KeyPair::generate().unwrap(), now, 3600),
                "Invalid .certificateChain",
            ),
            (&condition("Denied"), ""),
            (
                &format!("{{{}, certificateChain: a}}", condition("Denied")),
                "Invalid status",
            ),
            ("certificateChain: a", "Invalid status"),
        ],
    );
    let denied = status.with(&condition("Denied"));
    denied.updates_through("status", &[(&issued(&key, now, 3600), "Invalid status")]);
}
