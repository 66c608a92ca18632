//! Pods that no selector can tell apart are counted together, so that a rule is tried once for a
//! whole workload.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use skeg_object::selector::LabelSelector;
use skeg_object::{Str, Value};
use skeg_schema::View;
use skeg_schema::api::core::v1::{Pod, PodAffinity, PodAffinityTerm};

pub(crate) struct Family {
    /// Stands for all other fields but the namespace.
    pub id: Arc<str>,
    pub namespace: Str,
    pub labels: Value,
    pub is_deleted: bool,
    pub attracted: Vec<Term>,
    pub repelled: Vec<Term>,
    /// With a negative weight for anti-affinity.
    pub preferred: Vec<(Term, i64)>,
}

/// Some pods, and the node label that says what is near them.
pub(crate) struct Term {
    selector: Option<LabelSelector>,
    namespaces: Vec<Str>,
    namespace_selector: Option<LabelSelector>,
    pub topology: Str,
}

/// An absent selector selects nothing.
pub(crate) fn selector<'a>(selector: impl View<'a>) -> Option<LabelSelector> {
    LabelSelector::from_value(selector.value()?).ok()
}

pub(crate) fn matches(selector: &LabelSelector, labels: &Value) -> bool {
    selector.matches(|key| labels[key].as_str())
}

impl Term {
    fn new(term: PodAffinityTerm<'_>, own_namespace: &str) -> Self {
        let mut namespaces: Vec<Str> = term.namespaces().strs().map(Str::from).collect();
        if namespaces.is_empty() && !term.namespace_selector().is_set() {
            namespaces.push(own_namespace.into());
        }
        Self {
            selector: selector(term.label_selector()),
            namespaces,
            namespace_selector: selector(term.namespace_selector()),
            topology: term.topology_key().get().into(),
        }
    }

    pub(super) fn selects<'a>(
        &self,
        family: &Family,
        namespace_labels: impl FnOnce() -> &'a Value,
    ) -> bool {
        self.selector
            .as_ref()
            .is_some_and(|selector| matches(selector, &family.labels))
            && (self.namespaces.contains(&family.namespace)
                || self
                    .namespace_selector
                    .as_ref()
                    .is_some_and(|selector| matches(selector, namespace_labels())))
    }
}

impl Family {
    pub(super) fn new(tree: &Value) -> Self {
        let pod = Pod::of(tree);
        let namespace = tree.namespace();
        let labels = pod.metadata().labels().to_value();
        let is_deleted = pod.metadata().deletion_timestamp().is_set();
        let affinity = pod.spec().affinity();
        let near = affinity.pod_affinity();
        let far = affinity.pod_anti_affinity().cast::<PodAffinity<'_>>();
        let required = |side: PodAffinity<'_>| {
            side.required_during_scheduling_ignored_during_execution()
                .iter()
                .map(|term| Term::new(term, namespace))
                .collect()
        };
        let preferred = [(near, 1), (far, -1)].into_iter().flat_map(|(side, sign)| {
            let terms = side
                .preferred_during_scheduling_ignored_during_execution()
                .iter();
            terms.map(move |term| {
                (
                    Term::new(term.pod_affinity_term(), namespace),
                    sign * term.weight().get(),
                )
            })
        });
        Self {
            id: format!(
                "{labels} {is_deleted} {} {}",
                near.to_value(),
                far.to_value()
            )
            .into(),
            namespace: namespace.into(),
            labels,
            is_deleted,
            attracted: required(near),
            repelled: required(far),
            preferred: preferred.collect(),
        }
    }

    fn has_terms(&self) -> bool {
        !(self.attracted.is_empty() && self.repelled.is_empty() && self.preferred.is_empty())
    }
}

pub(crate) struct Members {
    pub family: Arc<Family>,
    pub(super) by_slot: BTreeMap<usize, i64>,
}

/// By namespace and id. Those with terms are kept apart, as every pod must be checked against them.
#[derive(Default)]
pub(crate) struct Families([HashMap<Str, HashMap<Arc<str>, Members>>; 2]);

impl Families {
    /// Returns the one copy of the family that all its pods share.
    pub(super) fn join(&mut self, family: Arc<Family>, slot: usize) -> Arc<Family> {
        let namespace = self.0[usize::from(family.has_terms())]
            .entry(family.namespace.clone())
            .or_default();
        let members = namespace.entry(family.id.clone()).or_insert(Members {
            family,
            by_slot: BTreeMap::new(),
        });
        *members.by_slot.entry(slot).or_default() += 1;
        members.family.clone()
    }

    pub(super) fn leave(&mut self, family: &Family, slot: usize) {
        let namespaces = &mut self.0[usize::from(family.has_terms())];
        let Some(namespace) = namespaces.get_mut(&family.namespace) else {
            return;
        };
        let Some(members) = namespace.get_mut(&family.id) else {
            return;
        };
        match members.by_slot.get_mut(&slot) {
            Some(count) if *count > 1 => *count -= 1,
            _ => _ = members.by_slot.remove(&slot),
        }
        if members.by_slot.is_empty()
            && namespace.remove(&family.id).is_some()
            && namespace.is_empty()
        {
            namespaces.remove(&family.namespace);
        }
    }

    pub(crate) fn in_namespace<'a>(
        &'a self,
        namespace: &'a str,
    ) -> impl Iterator<Item = &'a Members> {
        self.0
            .iter()
            .filter_map(move |namespaces| namespaces.get(namespace))
            .flat_map(HashMap::values)
    }

    /// Those in the namespaces that a term may mean.
    pub(crate) fn in_reach_of<'a>(&'a self, term: &'a Term) -> impl Iterator<Item = &'a Members> {
        let in_reach = |namespace: &Str| {
            term.namespace_selector.is_some() || term.namespaces.contains(namespace)
        };
        self.0
            .iter()
            .flatten()
            .filter(move |(namespace, _)| in_reach(namespace))
            .flat_map(|(_, all)| all.values())
    }

    pub(crate) fn with_terms(&self) -> impl Iterator<Item = &Members> {
        self.0[1].values().flat_map(HashMap::values)
    }
}
