//! Groups pods into families. The pods of a [`Family`] have the same namespace, labels and pod
//! affinity, so no selector can tell them apart. Affinity and spread rules are thus tried once for
//! a whole workload, rather than once for each pod.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use skeg_object::selector::LabelSelector;
use skeg_object::{Str, Value};
use skeg_schema::View;
use skeg_schema::api::core::v1::{Pod, PodAffinity, PodAffinityTerm};

pub(crate) struct Family {
    /// A text that stands for all other fields but the namespace.
    pub id: Arc<str>,
    pub namespace: Str,
    pub labels: Value,
    pub is_deleted: bool,
    /// The terms of the required pod affinity.
    pub required_affinity: Vec<Term>,
    /// The terms of the required pod anti-affinity.
    pub required_anti_affinity: Vec<Term>,
    /// The preferred terms with their weights, which are negative for anti-affinity.
    pub preferred: Vec<(Term, i64)>,
}

/// A pod affinity term: the pods that it selects, and the topology key that says what is near them.
pub(crate) struct Term {
    selector: Option<LabelSelector>,
    namespaces: Vec<Str>,
    namespace_selector: Option<LabelSelector>,
    pub topology: Str,
}

/// Compiles a label selector. It is `None` if that is absent or invalid, and then selects nothing.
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
        let affinity_terms = affinity.pod_affinity();
        let anti_affinity_terms = affinity.pod_anti_affinity().cast::<PodAffinity<'_>>();
        let required = |side: PodAffinity<'_>| {
            side.required_during_scheduling_ignored_during_execution()
                .iter()
                .map(|term| Term::new(term, namespace))
                .collect()
        };
        let preferred = [(affinity_terms, 1), (anti_affinity_terms, -1)]
            .into_iter()
            .flat_map(|(side, sign)| {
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
                affinity_terms.to_value(),
                anti_affinity_terms.to_value()
            )
            .into(),
            namespace: namespace.into(),
            labels,
            is_deleted,
            required_affinity: required(affinity_terms),
            required_anti_affinity: required(anti_affinity_terms),
            preferred: preferred.collect(),
        }
    }

    fn has_terms(&self) -> bool {
        !(self.required_affinity.is_empty()
            && self.required_anti_affinity.is_empty()
            && self.preferred.is_empty())
    }
}

/// Where the pods of one family are.
pub(crate) struct Members {
    pub family: Arc<Family>,
    /// The number of pods on each node, by its slot.
    pub(super) by_slot: BTreeMap<usize, i64>,
}

/// Families by namespace and id.
type ByNamespace = HashMap<Str, HashMap<Arc<str>, Members>>;

/// The families of all placed pods.
#[derive(Default)]
pub(crate) struct Families {
    without_terms: ByNamespace,
    /// These are kept apart, as every pending pod must be checked against their terms.
    with_terms: ByNamespace,
}

impl Families {
    fn group_of(&mut self, family: &Family) -> &mut ByNamespace {
        if family.has_terms() {
            &mut self.with_terms
        } else {
            &mut self.without_terms
        }
    }

    /// Counts a pod on a node. Returns the one copy of its family that all the family's pods share.
    pub(super) fn join(&mut self, family: Arc<Family>, slot: usize) -> Arc<Family> {
        let namespace = self
            .group_of(&family)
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
        let namespaces = self.group_of(family);
        let Some(namespace) = namespaces.get_mut(&family.namespace) else {
            return;
        };
        let Some(members) = namespace.get_mut(&family.id) else {
            return;
        };
        if let Some(count) = members.by_slot.get_mut(&slot)
            && *count > 1
        {
            *count -= 1;
            return;
        }
        members.by_slot.remove(&slot);
        if members.by_slot.is_empty() {
            namespace.remove(&family.id);
        }
        if namespace.is_empty() {
            namespaces.remove(&family.namespace);
        }
    }

    pub(crate) fn in_namespace<'a>(
        &'a self,
        namespace: &'a str,
    ) -> impl Iterator<Item = &'a Members> {
        [&self.without_terms, &self.with_terms]
            .into_iter()
            .filter_map(move |namespaces| namespaces.get(namespace))
            .flat_map(HashMap::values)
    }

    /// The families in the namespaces that a term may mean.
    pub(crate) fn in_reach_of<'a>(&'a self, term: &'a Term) -> impl Iterator<Item = &'a Members> {
        let in_reach = |namespace: &Str| {
            term.namespace_selector.is_some() || term.namespaces.contains(namespace)
        };
        self.without_terms
            .iter()
            .chain(&self.with_terms)
            .filter(move |(namespace, _)| in_reach(namespace))
            .flat_map(|(_, families)| families.values())
    }

    pub(crate) fn with_terms(&self) -> impl Iterator<Item = &Members> {
        self.with_terms.values().flat_map(HashMap::values)
    }
}
