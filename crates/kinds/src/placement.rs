//! Matches nodes against a `nodeSelector` and node affinity, for pods, volumes and devices. The
//! scheduler and the DaemonSet controller use it. Upstream's counterpart is the `nodeaffinity`
//! package.

use skeg_object::selector::{Operator, Requirement};
use skeg_object::{Str, Value};
use skeg_schema::api::core::v1::{
    NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, PodSpec,
};
use skeg_schema::{List, View};

/// A parsed `NodeSelectorTerm`: requirements on a node's labels and name. An empty term matches no
/// node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Term {
    labels: Vec<Requirement>,
    name: Vec<Requirement>,
}

impl Term {
    /// Parses a term. One with an unknown operator matches no node.
    pub fn new(term: NodeSelectorTerm<'_>) -> Self {
        let read = |list: List<'_, NodeSelectorRequirement<'_>>| {
            list.iter().map(requirement).collect::<Option<_>>()
        };
        let both = read(term.match_expressions()).zip(read(term.match_fields()));
        both.map(|(labels, name)| Self { labels, name })
            .unwrap_or_default()
    }

    /// Whether a node meets all of the term's requirements.
    pub fn matches(&self, node_name: &str, node_labels: &Value) -> bool {
        if self.labels.is_empty() && self.name.is_empty() {
            return false;
        }
        let name_meets = |requirement: &Requirement| requirement.accepts(Some(node_name));
        let labels_meet = |requirement: &Requirement| {
            requirement.accepts(node_labels[requirement.key.as_str()].as_str())
        };
        self.name.iter().all(name_meets) && self.labels.iter().all(labels_meet)
    }

    /// The names of the only nodes that can match, if the term has `metadata.name In [...]`.
    fn names(&self) -> Option<impl Iterator<Item = &Str>> {
        let lists = || {
            self.name
                .iter()
                .filter(|requirement| requirement.operator == Operator::In)
        };
        Some(
            lists()
                .next()?
                .values
                .iter()
                .filter(move |name| lists().all(|list| list.values.contains(name))),
        )
    }
}

fn requirement(requirement: NodeSelectorRequirement<'_>) -> Option<Requirement> {
    let operator = match requirement.operator().get() {
        "In" => Operator::In,
        "NotIn" => Operator::NotIn,
        "Exists" => Operator::Exists,
        "DoesNotExist" => Operator::DoesNotExist,
        "Gt" => Operator::GreaterThan,
        "Lt" => Operator::LessThan,
        _ => return None,
    };
    let mut values: Vec<Str> = requirement.values().strs().map(Str::from).collect();
    values.sort();
    Some(Requirement {
        key: requirement.key().get().into(),
        operator,
        values,
    })
}

/// A node selector and required node affinity, parsed once to be matched against many nodes. The
/// default matches every node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RequiredNodeAffinity {
    labels: Vec<(Str, Str)>,
    /// At least one of these terms must match. `None` means that there is no required affinity.
    terms: Option<Vec<Term>>,
}

impl RequiredNodeAffinity {
    /// Parses a `NodeSelector`. An unset one matches every node.
    pub fn new(selector: NodeSelector<'_>) -> Self {
        let terms = selector.is_set().then(|| {
            selector
                .node_selector_terms()
                .iter()
                .map(Term::new)
                .collect()
        });
        Self {
            labels: Vec::new(),
            terms,
        }
    }

    /// Parses a pod's `nodeSelector` together with its required node affinity.
    pub fn of_pod(spec: PodSpec<'_>) -> Self {
        let labels = spec
            .node_selector()
            .strs()
            .map(|(key, value)| (key.into(), value.into()))
            .collect();
        Self {
            labels,
            ..Self::new(
                spec.affinity()
                    .node_affinity()
                    .required_during_scheduling_ignored_during_execution(),
            )
        }
    }

    /// Whether a node has all the selected labels and matches one of the terms.
    pub fn matches(&self, node_name: &str, node_labels: &Value) -> bool {
        self.labels
            .iter()
            .all(|(key, value)| node_labels[key.as_str()] == value.as_str())
            && self.terms.as_ref().is_none_or(|terms| {
                terms
                    .iter()
                    .any(|term| term.matches(node_name, node_labels))
            })
    }

    /// The sorted names of the only nodes that can match, if every term lists nodes by name.
    pub fn names(&self) -> Option<Vec<&Str>> {
        let terms = self.terms.as_ref().filter(|terms| !terms.is_empty())?;
        let lists = terms.iter().map(Term::names).collect::<Option<Vec<_>>>()?;
        let mut names: Vec<&Str> = lists.into_iter().flatten().collect();
        names.sort();
        names.dedup();
        Some(names)
    }
}

/// Whether a node meets the pod's `nodeSelector` and its required node affinity.
pub fn fits_node_affinity(spec: PodSpec<'_>, node_name: &str, node_labels: &Value) -> bool {
    RequiredNodeAffinity::of_pod(spec).matches(node_name, node_labels)
}

#[cfg(test)]
mod tests {
    use skeg_object::value;

    use super::*;

    #[test]
    fn a_node_must_meet_the_selector_and_all_of_one_term() {
        let label = |operator, values: Value| {
            value!({
                "key": "size",
                "operator": operator,
                "values": values,
            })
        };
        let name = |name| value!({"key": "metadata.name", "operator": "In", "values": [name]});
        for (selector, terms, fits) in [
            (value!({"size": "4"}), value!(null), true),
            (
                value!({"size": "5"}),
                value!([{"matchFields": [(name("a"))]}]),
                false,
            ),
            (value!({}), value!([{}]), false),
            (
                value!({}),
                value!([{"matchFields": [(name("b"))]}, {"matchFields": [(name("a"))]}]),
                true,
            ),
            (
                value!({}),
                value!([{"matchExpressions": [(label("Gt", value!(["3"])))]}]),
                true,
            ),
            (
                value!({}),
                value!([{"matchExpressions": [(label("In", value!(["9", "5", "4"])))]}]),
                true,
            ),
            (
                value!({}),
                value!([{
                    "matchExpressions": [(label("Exists", value!([])))],
                    "matchFields": [(name("b"))],
                }]),
                false,
            ),
        ] {
            let required = if terms.is_null() {
                terms
            } else {
                value!({"nodeSelectorTerms": terms})
            };
            let affinity = value!({
                "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required},
            });
            let spec = value!({"nodeSelector": selector, "affinity": affinity});
            assert_eq!(
                fits_node_affinity(PodSpec::of(&spec), "a", &value!({"size": "4"})),
                fits,
                "{spec}"
            );
        }
    }
}
