//! The strategy of ClusterTrustBundles, which publish the root certificates of a signer.

use std::collections::BTreeMap;

use skeg_object::{Errors, Str, Time, Value, names};
use skeg_schema::api::certificates::v1::ClusterTrustBundle;
use skeg_schema::{Text, View};

use super::{pem, validate_signer};
use crate::check::Check;
use crate::table::{self, Column, Row};
use crate::{Strategy, Traits, Write};

const MAX_BUNDLE_SIZE: usize = 1024 * 1024;

pub(crate) struct ClusterTrustBundles;

impl Strategy for ClusterTrustBundles {
    fn traits(&self) -> Traits {
        Traits {
            // The rule for the name depends on the signer.
            name: |_| Ok(()),
            unconditional_update: false,
            ..Traits::DEFAULT
        }
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let bundle = ClusterTrustBundle::of(object);
        let spec = bundle.spec();
        let signer = spec.signer_name();
        if !object.name().is_empty() {
            validate_name(bundle.metadata().name(), signer.get(), errors);
        }
        if !signer.is_empty() {
            validate_signer(signer, errors);
        }
        let old = write.old.map(|old| ClusterTrustBundle::of(old).spec());
        if !old.is_some_and(|old| old.trust_bundle().same(spec.trust_bundle())) {
            validate_anchors(spec.trust_bundle(), errors);
        }
        if let Some(old) = old {
            errors.immutable(signer, old.signer_name());
        }
    }

    fn selectable<'a>(&'a self, field: &'a str) -> Option<&'a str> {
        (field == "spec.signerName").then_some(field)
    }

    fn fields(&self, object: &Value) -> Vec<(Str, Str)> {
        let signer = ClusterTrustBundle::of(object).spec().signer_name();
        crate::strategy::fields([("spec.signerName", signer.get())])
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::NAME,
            Column::text("SignerName", "The signer whose certificates these are."),
        ]
    }

    fn row(&self, object: &Value, _now: Time) -> Row {
        let signer = ClusterTrustBundle::of(object).spec().signer_name();
        table::row![object.name(), table::or_none(signer.get())]
    }
}

/// Checks the name, which for the signer `example.com/a` must start with `example.com:a:`.
fn validate_name(name: Text<'_>, signer: &str, errors: &mut Errors) {
    let own_part = if signer.is_empty() {
        if name.get().contains(':') {
            let why = r#"ClusterTrustBundle without signer name must not have ":" in its name"#;
            return errors.push(name.invalid(why));
        }
        name.get()
    } else {
        let prefix = format!("{}:", signer.replace('/', ":"));
        let Some(rest) = name.get().strip_prefix(&prefix) else {
            return errors.push(name.invalid(format!(
                "ClusterTrustBundle for signerName {signer} must be named with prefix {prefix}"
            )));
        };
        rest
    };
    if let Err(why) = names::dns_subdomain(own_part) {
        errors.push(name.invalid(why));
    }
}

/// Checks that the bundle holds CA certificates, at least one and none twice.
fn validate_anchors(bundle: Text<'_>, errors: &mut Errors) {
    if bundle.get().len() > MAX_BUNDLE_SIZE {
        return errors.push(bundle.too_long(MAX_BUNDLE_SIZE));
    }
    let mut problems = Vec::new();
    let mut places: BTreeMap<Vec<u8>, Vec<String>> = BTreeMap::new();
    for (index, block) in pem::blocks(bundle.get()).into_iter().enumerate() {
        match pem::check_anchor(&block) {
            Ok(()) => places
                .entry(block.contents)
                .or_default()
                .push(index.to_string()),
            Err(error) => problems.push(format!("entry {index} {error}")),
        }
    }
    if problems.is_empty() {
        if places.is_empty() {
            problems.push("at least one trust anchor must be provided".to_owned());
        }
        for indices in places.values().filter(|indices| indices.len() > 1) {
            problems.push(format!(
                "duplicate trust anchor (indices [{}])",
                indices.join(" ")
            ));
        }
    }
    for why in problems {
        errors.push(bundle.path().invalid("<value omitted>", why));
    }
}
