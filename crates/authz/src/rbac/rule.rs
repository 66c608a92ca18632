//! One PolicyRule: whether it allows a request, and whether other rules cover it.
//!
//! For coverage, a rule is seen as a product of axes (verbs, groups, resources, names), in which
//! each combination is one permission.

use std::collections::HashSet;

use skeg_object::{Access, Str, Value};

const ALL: &str = "*";

/// A PolicyRule.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Rule {
    pub(super) verbs: Vec<Str>,
    pub(super) groups: Vec<Str>,
    pub(super) resources: Vec<Str>,
    pub(super) names: Vec<Str>,
    pub(super) urls: Vec<Str>,
}

/// One value on one axis of a permission.
#[derive(Clone, Copy)]
enum Part<'a> {
    Verb(&'a str),
    Group(&'a str),
    /// A resource, and its subresource if there is one.
    Resource(&'a str, Option<&'a str>),
    /// A resource name. `None` stands for all names.
    Name(Option<&'a str>),
    Url(&'a str),
}

impl Rule {
    /// Returns the two rules that together allow everything.
    pub(super) fn everything() -> [Rule; 2] {
        let all = || vec![Str::from(ALL)];
        let any_verb = Rule {
            verbs: all(),
            ..Rule::default()
        };
        [
            Rule {
                groups: all(),
                resources: all(),
                ..any_verb.clone()
            },
            Rule {
                urls: all(),
                ..any_verb
            },
        ]
    }

    pub(super) fn allows(&self, access: &Access<'_>) -> bool {
        if !access.is_resource() {
            return self.has(Part::Verb(access.verb)) && self.has(Part::Url(access.path));
        }
        let resource = Part::Resource(
            access.resource,
            Some(access.subresource).filter(|sub| !sub.is_empty()),
        );
        let parts = [
            Part::Verb(access.verb),
            Part::Group(access.group),
            resource,
            Part::Name(Some(access.name)),
        ];
        parts.into_iter().all(|part| self.has(part))
    }

    /// Whether the rule matches one part of a permission, taking wildcards into account.
    fn has(&self, part: Part<'_>) -> bool {
        let among =
            |listed: &[Str], wanted: &str| listed.iter().any(|item| item == wanted || item == ALL);
        match part {
            Part::Verb(verb) => among(&self.verbs, verb),
            Part::Group(group) => among(&self.groups, group),
            Part::Resource(resource, None) => among(&self.resources, resource),
            Part::Resource(resource, Some(subresource)) => self.resources.iter().any(|listed| {
                let parent = listed
                    .strip_suffix(subresource)
                    .and_then(|rest| rest.strip_suffix('/'));
                listed == ALL || parent == Some(resource) || parent == Some(ALL)
            }),
            Part::Name(name) => {
                self.names.is_empty()
                    || self
                        .names
                        .iter()
                        .any(|listed| Some(listed.as_str()) == name)
            }
            Part::Url(url) => self.urls.iter().any(|listed| {
                listed == url
                    || (listed.ends_with('*') && url.starts_with(listed.trim_end_matches('*')))
            }),
        }
    }

    /// Returns the rule's axes for resources, and its axes for non-resource URLs. Within each set,
    /// the rule allows every combination of one part from each axis.
    fn spaces(&self) -> [Vec<Vec<Part<'_>>>; 2] {
        fn axis<'a>(texts: &'a [Str], part: impl Fn(&'a str) -> Part<'a>) -> Vec<Part<'a>> {
            texts.iter().map(|text| part(text)).collect()
        }
        let resources = axis(&self.resources, |text| match text.split_once('/') {
            Some((resource, subresource)) => Part::Resource(resource, Some(subresource)),
            None => Part::Resource(text, None),
        });
        let names = match self.names.as_slice() {
            [] => vec![Part::Name(None)],
            names => axis(names, |name| Part::Name(Some(name))),
        };
        let verbs = axis(&self.verbs, Part::Verb);
        [
            vec![
                axis(&self.groups, Part::Group),
                resources,
                verbs.clone(),
                names,
            ],
            vec![axis(&self.urls, Part::Url), verbs],
        ]
    }

    /// Finds a permission of this rule that no rule in `held` allows.
    pub(super) fn first_uncovered(&self, held: &[&Rule]) -> Option<Rule> {
        self.spaces()
            .iter()
            .filter(|axes| axes.iter().all(|axis| !axis.is_empty()))
            .find_map(|axes| find_gap(axes, held))
    }

    /// Breaks the rule down into rules of one permission each. Their number is the product of the
    /// lengths of its lists.
    pub(super) fn break_down(&self) -> Vec<Rule> {
        let extend = |break_down: Vec<Rule>, axis: &Vec<Part<'_>>| {
            break_down
                .iter()
                .flat_map(|atom| axis.iter().map(|&part| atom.clone().with(part)))
                .collect()
        };
        self.spaces()
            .iter()
            .flat_map(|axes| axes.iter().fold(vec![Rule::default()], extend))
            .collect()
    }

    fn with(mut self, part: Part<'_>) -> Rule {
        match part {
            Part::Verb(verb) => self.verbs.push(verb.into()),
            Part::Group(group) => self.groups.push(group.into()),
            Part::Resource(resource, None) => self.resources.push(resource.into()),
            Part::Resource(resource, Some(subresource)) => self
                .resources
                .push(format!("{resource}/{subresource}").into()),
            Part::Name(name) => self.names.extend(name.map(Str::from)),
            Part::Url(url) => self.urls.push(url.into()),
        }
        self
    }

    /// Converts the rule to its API form.
    pub(super) fn to_value(&self) -> Value {
        let lists = [
            ("verbs", &self.verbs),
            ("apiGroups", &self.groups),
            ("resources", &self.resources),
            ("resourceNames", &self.names),
            ("nonResourceURLs", &self.urls),
        ];
        Value::Map(
            lists
                .into_iter()
                .filter(|(_, list)| !list.is_empty())
                .map(|(key, list)| (key, list.clone()))
                .collect(),
        )
    }
}

/// Searches for a combination of one part from each axis that no rule in `held` allows.
///
/// Each step keeps only the held rules that match the chosen part. Parts that leave the same rules
/// are equivalent from there on, so only one of them is followed. That keeps a rule with long lists
/// from costing the product of their lengths.
fn find_gap(axes: &[Vec<Part<'_>>], held: &[&Rule]) -> Option<Rule> {
    let Some((axis, later_axes)) = axes.split_first() else {
        return held.is_empty().then(Rule::default);
    };
    let mut followed = HashSet::new();
    axis.iter().find_map(|&part| {
        let remaining: Vec<&Rule> = held.iter().copied().filter(|rule| rule.has(part)).collect();
        let is_new = followed.insert(
            remaining
                .iter()
                .map(|&rule| std::ptr::from_ref(rule))
                .collect::<Vec<_>>(),
        );
        Some(
            is_new
                .then(|| find_gap(later_axes, &remaining))??
                .with(part),
        )
    })
}
