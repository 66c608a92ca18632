//! The `certificates.k8s.io` group. This file holds the strategy of CertificateSigningRequests
//! (CSRs).
//!
//! The spec never changes after a create. Approvers write to the `approval` subresource, and
//! signers to `status`.

mod issuance;
mod keys;
mod pem;
mod pod_request;
mod status;
mod trust_bundle;

use skeg_object::{Errors, Str, Time, Value, names};
use skeg_schema::api::certificates::v1::{
    CertificateSigningRequest, CertificateSigningRequestSpec,
};
use skeg_schema::{Text, View};

use crate::check::Check;
use crate::strategy::restore;
use crate::table::{self, Column, Row};
use crate::{Ownable, Plain, Strategy, Traits, Write, conditions};

const USAGES: [&str; 23] = [
    "any",
    "cert sign",
    "client auth",
    "code signing",
    "content commitment",
    "crl sign",
    "data encipherment",
    "decipher only",
    "digital signature",
    "email protection",
    "encipher only",
    "ipsec end system",
    "ipsec tunnel",
    "ipsec user",
    "key agreement",
    "key encipherment",
    "microsoft sgc",
    "netscape sgc",
    "ocsp signing",
    "s/mime",
    "server auth",
    "signing",
    "timestamping",
];

/// Returns the strategy of one of the group's kinds.
pub(crate) fn strategy(kind: &str) -> &'static dyn Strategy {
    match kind {
        "CertificateSigningRequest" => &CertificateSigningRequests,
        "ClusterTrustBundle" => &trust_bundle::ClusterTrustBundles,
        "PodCertificateRequest" => &pod_request::PodCertificateRequests,
        _ => &Plain,
    }
}

struct CertificateSigningRequests;

impl Strategy for CertificateSigningRequests {
    fn traits(&self) -> Traits {
        Traits {
            name: |_| Ok(()),
            ..Traits::DEFAULT
        }
    }

    fn prepare(&self, object: &mut Value, write: &Write<'_>) {
        if let Some(old) = write.old {
            restore(object, old, "spec");
            status::prepare(
                object,
                CertificateSigningRequest::of(old).status(),
                write.subresource,
            );
        }
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let request = CertificateSigningRequest::of(object);
        match write.old.map(CertificateSigningRequest::of) {
            None => validate_spec(request.spec(), errors),
            Some(old) => {
                status::validate(request.status(), old.status(), write.subresource, errors)
            }
        }
    }

    fn ownable(&self, subresource: &str) -> Option<Ownable> {
        Some(Ownable::AllBut(match subresource {
            "status" => &["spec", "status.conditions"],
            "approval" => &["spec", "status.certificate"],
            _ => &["spec", "status"],
        }))
    }

    fn selectable<'a>(&'a self, field: &'a str) -> Option<&'a str> {
        (field == "spec.signerName").then_some(field)
    }

    fn fields(&self, object: &Value) -> Vec<(Str, Str)> {
        crate::strategy::fields([(
            "spec.signerName",
            CertificateSigningRequest::of(object)
                .spec()
                .signer_name()
                .get(),
        )])
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::NAME,
            Column::AGE,
            Column::text("SignerName", "Who is asked to sign."),
            Column::text("Requestor", "Who asks."),
            Column::text(
                "RequestedDuration",
                "How long the certificate should be valid.",
            ),
            Column::text("Condition", "How far the request has come."),
        ]
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        let request = CertificateSigningRequest::of(object);
        let has_condition = |kind| conditions::find(object, kind).is_some();
        let decision = if has_condition("Denied") {
            "Denied"
        } else if has_condition("Approved") {
            "Approved"
        } else {
            "Pending"
        };
        let mut stages = vec![decision];
        if has_condition("Failed") {
            stages.push("Failed");
        }
        if !request.status().certificate().is_empty() {
            stages.push("Issued");
        }
        let duration = request
            .spec()
            .expiration_seconds()
            .opt()
            .map(table::duration);
        table::row![
            object.name(),
            table::age(object, now),
            request.spec().signer_name().get(),
            request.spec().username().get(),
            table::or_none(duration.unwrap_or_default()),
            stages.join(","),
        ]
    }
}

fn validate_spec(spec: CertificateSigningRequestSpec<'_>, errors: &mut Errors) {
    if let Err(error) = pem::check_request(&spec.request().get()) {
        errors.push(spec.request().invalid(error.to_string()));
    }
    errors.required(spec.usages());
    for usage in spec.usages().iter() {
        errors.one_of(usage, &USAGES);
    }
    errors.unique(spec.usages());
    validate_signer(spec.signer_name(), errors);
    errors.invalid_if(
        spec.signer_name() == "kubernetes.io/legacy-unknown",
        spec.signer_name(),
        "the legacy signerName is not allowed via this API version",
    );
    let lifetime = spec.expiration_seconds();
    errors.invalid_if(
        lifetime.is_set() && lifetime.get() < 600,
        lifetime,
        "may not specify a duration less than 600 seconds (10 minutes)",
    );
}

pub(crate) fn validate_signer(signer: Text<'_>, errors: &mut Errors) {
    let form = "must be a fully qualified domain and path of the form 'example.com/signer-name'";
    if !errors.required(signer) {
        return;
    }
    let Some((domain, name)) = signer
        .get()
        .split_once('/')
        .filter(|(_, name)| !name.contains('/'))
    else {
        return errors.push(signer.invalid(form));
    };
    if domain.len() > 253 {
        errors.push(signer.too_long(253));
    }
    errors.max_length(signer, 571);
    let well_formed = domain.contains('.')
        && domain
            .split('.')
            .all(|label| names::dns_label(label).is_ok())
        && name
            .split('.')
            .all(|part| names::dns_subdomain(part).is_ok());
    errors.invalid_if(!well_formed, signer, form);
}
