//! Which objects a list or a watch asks for: its namespace, name, label selector and field
//! selector.

use std::sync::Arc;

use skeg_object::selector::{FieldSelector, FieldTerm, LabelSelector};
use skeg_object::{Map, Status};
use skeg_store::{Keys, Scope};

use crate::resource::split_key;
use crate::{Call, Collection, ListOptions, Object, Record, Resource, Result};

/// The one field by which watches are indexed, since every kubelet watches pods by it.
pub const NODE_FIELD: &str = "spec.nodeName";

/// The parsed selectors of one list or watch.
pub(crate) struct Selection {
    resource: Arc<Resource>,
    /// The keys that can match start with this.
    pub prefix: String,
    /// The only key that can match, if there is just one.
    pub key: Option<String>,
    labels: LabelSelector,
    /// The terms on `metadata.name` and `metadata.namespace`, which the key alone answers.
    identity: Vec<FieldTerm>,
    fields: FieldSelector,
}

impl Selection {
    pub(crate) fn new(call: &Call<'_>, options: &ListOptions) -> Result<Self> {
        let resource = call.resource();
        let labels = options
            .label_selector
            .parse()
            .map_err(Status::bad_request)?;
        let mut selector: FieldSelector = options
            .field_selector
            .parse()
            .map_err(Status::bad_request)?;
        // RBAC may have allowed the request for this one name only, so no other object may match.
        if !call.name().is_empty() {
            selector.terms.push(FieldTerm {
                field: "metadata.name".into(),
                value: call.name().into(),
                negated: false,
            });
        }
        let is_in_one_scope = !resource.namespaced || !call.namespace().is_empty();
        // A name that is no valid key matches nothing, which the term on the name finds out.
        let key = selector
            .exact("metadata.name")
            .filter(|_| is_in_one_scope)
            .and_then(|name| resource.key(call.namespace(), name).ok());

        let strategy = resource.rules()?.strategy;
        // Upstream words its refusal differently for a kind that has selectable fields of its own.
        let has_own_fields =
            || resource.is_custom() || !strategy.fields(&skeg_object::Value::Null).is_empty();
        let is_identity = |term: &FieldTerm| match term.field.as_str() {
            "metadata.namespace" => resource.namespaced || !has_own_fields(),
            field => field == "metadata.name",
        };
        let (identity, mut terms): (Vec<_>, Vec<_>) =
            selector.terms.into_iter().partition(is_identity);
        for term in &mut terms {
            let unsupported = || {
                let field = &term.field;
                if has_own_fields() && resource.group == "resource.k8s.io" {
                    return Status::bad_request(format_args!(
                        "field label not supported for {}, Kind={}: {field}",
                        resource.api_version, resource.kind
                    ));
                }
                if has_own_fields() {
                    return Status::bad_request(format_args!("field label not supported: {field}"));
                }
                Status::bad_request(format_args!(
                    "{field:?} is not a known field selector: only \"metadata.name\", \
                     \"metadata.namespace\""
                ))
            };
            term.field = strategy
                .selectable(&term.field)
                .filter(|field| call.release().is_at_least(strategy.selectable_since(field)))
                .ok_or_else(unsupported)?
                .into();
        }
        let prefix = resource.key(call.namespace(), "")?;
        Ok(Self {
            resource: resource.clone(),
            prefix,
            key,
            labels,
            identity,
            fields: FieldSelector { terms },
        })
    }

    /// Whether every key with the prefix matches.
    pub(crate) fn is_everything(&self) -> bool {
        self.labels.is_empty() && self.identity.is_empty() && self.fields.terms.is_empty()
    }

    /// Fails if a stored value that cannot be decoded may be among the selected objects. Leaving it
    /// out would make it look deleted.
    pub(crate) fn check(&self, collection: &Collection) -> Result<()> {
        let outcome = match &self.key {
            Some(key) => collection.check(key),
            None => collection.check_all(&self.prefix),
        };
        outcome.map_err(Status::internal)
    }

    /// The changes that a watch has to look at.
    pub(crate) fn scope(&self) -> Scope {
        let keys = match &self.key {
            Some(key) => Keys::Exact(key.clone()),
            None if self.prefix == self.resource.key_prefix("") => Keys::All,
            None => Keys::Prefix(self.prefix.clone()),
        };
        let node = self
            .fields
            .exact(NODE_FIELD)
            .filter(|node| !node.is_empty() && !self.resource.is_custom());
        Scope {
            keys,
            topic: node.map(str::to_owned),
        }
    }

    /// Whether a cluster-scoped object matches that has no labels and no selectable fields.
    pub(crate) fn matches_unlabelled(&self, name: &str) -> bool {
        self.accepts_identity("", name) && self.labels.matches(|_| None)
    }

    fn accepts_identity(&self, namespace: &str, name: &str) -> bool {
        self.identity.iter().all(|term| match term.field.as_str() {
            "metadata.name" => term.accepts(name),
            _ => term.accepts(namespace),
        })
    }

    pub(crate) async fn matches(&self, record: &Record) -> Result<bool> {
        if self.is_everything() {
            return Ok(true);
        }
        let (namespace, name) = split_key(self.resource.collection(), &record.key);
        let header = || record.object.header();
        let fits = self.accepts_identity(namespace, name)
            && self.labels.matches(|key| header().labels[key].as_str());
        if !fits || self.fields.terms.is_empty() {
            return Ok(fits);
        }
        let custom;
        let fields = if self.resource.is_custom() {
            // A custom object's selectable fields depend on the version and on its CRD as that is
            // now, so they cannot be kept in its header.
            let tree = self.resource.read(&Object::from(record)).await?;
            custom = Map::from_iter(self.resource.rules()?.strategy.fields(&tree)).into();
            &custom
        } else {
            &header().fields
        };
        Ok(self
            .fields
            .terms
            .iter()
            .all(|term| term.accepts(fields[term.field.as_str()].text())))
    }
}
