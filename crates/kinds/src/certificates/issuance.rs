//! Validates the status of a PodCertificateRequest: the signer's one decision, and the certificate
//! that it issues.

use skeg_object::{Errors, FieldError, Time, Value};
use skeg_release::Release;
use skeg_schema::api::certificates::v1::{PodCertificateRequest, PodCertificateRequestStatus};
use skeg_schema::{Text, Timestamp, View};
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::GeneralName;

use super::pem;
use super::pod_request::{invalid, requested_key, spec_of};
use crate::check::Check;
use crate::conditions;

const DECISIONS: [&str; 3] = ["Issued", "Denied", "Failed"];
const MAX_CHAIN_SIZE: usize = 100 * 1024;
const MINUTE: i64 = 60;
const NANOS_PER_SECOND: i64 = 1_000_000_000;

/// The type of the condition that ends the request, if it has one.
pub(super) fn decision(request: &Value) -> Option<&'static str> {
    DECISIONS
        .into_iter()
        .find(|kind| conditions::holds(request, kind))
}

pub(super) fn validate(object: &Value, old: &Value, release: Release, errors: &mut Errors) {
    let status = PodCertificateRequest::of(object).status();
    validate_conditions(status, release, errors);
    if !errors.is_empty() {
        return;
    }
    let is_changed = !status.same(PodCertificateRequest::of(old).status());
    let has_certificate_fields =
        !status.certificate_chain().is_empty() || times(status).iter().any(|time| time.is_set());
    let why = match (decision(old), decision(object)) {
        (Some(_), _) if is_changed => {
            "immutable after PodCertificateRequest is issued, denied, or failed"
        }
        (None, Some("Issued")) => return validate_certificate(object, old, errors),
        (None, Some(_)) if has_certificate_fields => {
            "non-condition status fields must be empty when denying or failing the \
             PodCertificateRequest"
        }
        (None, None) if is_changed => {
            r#"status is immutable unless transitioning to "Issued", "Denied", or "Failed""#
        }
        _ => return,
    };
    errors.push(invalid(status.path(), why));
}

fn times(status: PodCertificateRequestStatus<'_>) -> [Timestamp<'_>; 3] {
    [
        status.not_before(),
        status.not_after(),
        status.begin_refresh_at(),
    ]
}

fn validate_conditions(
    status: PodCertificateRequestStatus<'_>,
    release: Release,
    errors: &mut Errors,
) {
    let mut is_decided = false;
    for (index, condition) in status.conditions().iter().enumerate() {
        // Upstream writes these paths with a dot before the index.
        let path = || status.conditions().path().child(&format!("[{index}]"));
        errors.relocated(condition, path, |errors| {
            let kind = condition.r#type();
            if !DECISIONS.contains(&kind.get()) {
                return errors.push(kind.not_supported(&DECISIONS));
            }
            errors.invalid_if(
                is_decided,
                kind,
                r#"There may be at most one condition with type "Issued", "Denied", or "Failed""#,
            );
            errors.one_of(condition.status(), &["True"]);
            is_decided = true;
        });
    }
    conditions::validate(status.conditions(), release, errors);
}

fn validate_certificate(object: &Value, old: &Value, errors: &mut Errors) {
    let status = PodCertificateRequest::of(object).status();
    let chain = status.certificate_chain();
    if chain.get().len() > MAX_CHAIN_SIZE {
        return errors.push(chain.too_long(MAX_CHAIN_SIZE));
    }
    let blocks = pem::blocks(chain.get());
    let Some((leaf, intermediates)) = blocks.split_first() else {
        let why = "issued certificate chain must contain at least one certificate";
        return errors.push(chain.invalid(why));
    };
    if blocks.iter().any(|block| block.label != "CERTIFICATE") {
        let why = "issued certificate chain must consist entirely of CERTIFICATE PEM blocks";
        return errors.push(chain.invalid(why));
    }
    let Some(leaf) = leaf.certificate() else {
        return errors.push(chain.invalid("leaf certificate does not parse as valid X.509"));
    };
    validate_alternative_names(&leaf, chain, errors);
    // Only the stored request is sure to have the key, whichever version this write uses.
    if leaf.public_key().raw != requested_key(spec_of(old)) {
        let why = "leaf certificate was not issued to the requested public key";
        return errors.push(chain.invalid(why));
    }
    let why = "must be present and consistent with the issued certificate";
    errors.required_because(status.not_before(), why);
    errors.required_because(status.not_after(), why);
    let why = "must be present and in the range [notbefore+10min, notafter-10min]";
    errors.required_because(status.begin_refresh_at(), why);
    if !errors.is_empty() {
        return;
    }
    let longest = spec_of(object).max_expiration_seconds().get();
    if let Err(error) = check_times(status, &leaf, longest) {
        return errors.push(error);
    }
    errors.invalid_if(
        intermediates
            .iter()
            .any(|block| block.certificate().is_none()),
        chain,
        "intermediate certificate does not parse as valid X.509",
    );
}

fn validate_alternative_names(leaf: &X509Certificate<'_>, chain: Text<'_>, errors: &mut Errors) {
    let Ok(Some(extension)) = leaf.subject_alternative_name() else {
        return;
    };
    for name in &extension.value.general_names {
        let (name, why) = match *name {
            GeneralName::DNSName("") => ("", "leaf certificate should not contain empty DNSName"),
            GeneralName::DNSName(name) if name.contains("..") => {
                (name, "leaf certificate's DNSName should not contain '..'")
            }
            GeneralName::DNSName(name) if name.starts_with('.') || name.ends_with('.') => (
                name,
                "leaf certificate's DNSName should not start or end with '.'",
            ),
            GeneralName::RFC822Name(name) if !is_email_address(name) => (
                name,
                "leaf certificate should not contain invalid EmailAddress",
            ),
            _ => continue,
        };
        errors.push(chain.path().invalid(name, why));
    }
}

/// Whether `text` has the plain form of an address in RFC 5322, with no quotes or comments.
fn is_email_address(text: &str) -> bool {
    let is_atom = |atom: &str| {
        let is_allowed = |byte: u8| byte.is_ascii_graphic() && !br#"()<>[]:;@\,""#.contains(&byte);
        !atom.is_empty() && atom.bytes().all(is_allowed)
    };
    text.split_once('@')
        .is_some_and(|(user, domain)| user.split('.').chain(domain.split('.')).all(is_atom))
}

/// Checks the times in the status against the certificate, whose lifetime may be up to `longest`
/// seconds.
fn check_times(
    status: PodCertificateRequestStatus<'_>,
    leaf: &X509Certificate<'_>,
    longest: i64,
) -> Result<(), FieldError> {
    let [start, end, refresh] = times(status).map(|time| time.opt().map_or(0, Time::unix));
    let lifetime = end - start;
    // Upstream shows a duration in nanoseconds.
    let wrong_lifetime = |why: String| {
        let shown = lifetime.saturating_mul(NANOS_PER_SECOND);
        status.certificate_chain().path().invalid(shown, why)
    };
    let error = if start != leaf.validity().not_before.timestamp() {
        let why = "must be set to the NotBefore time encoded in the leaf certificate";
        status.not_before().invalid(why)
    } else if (start - Time::now().unix()).abs() >= 5 * MINUTE {
        let why = "must be set to within 5 minutes of kube-apiserver's current time";
        status.not_before().invalid(why)
    } else if end != leaf.validity().not_after.timestamp() {
        let why = "must be set to the NotAfter time encoded in the leaf certificate";
        status.not_after().invalid(why)
    } else if lifetime < 60 * MINUTE {
        wrong_lifetime("leaf certificate lifetime must be >= 1 hour".to_owned())
    } else if lifetime > longest {
        wrong_lifetime(format!(
            "leaf certificate lifetime must be <= spec.maxExpirationSeconds ({longest})"
        ))
    } else if refresh < start + 10 * MINUTE {
        let why = "must be at least 10 minutes after status.notBefore";
        status.begin_refresh_at().invalid(why)
    } else if refresh > end - 10 * MINUTE {
        let why = "must be at least 10 minutes before status.notAfter";
        status.begin_refresh_at().invalid(why)
    } else {
        return Ok(());
    };
    Err(error)
}
