//! Upstream's default roles and bindings, the bootstrap policy. They are read from `bootstrap.txt`,
//! which `tools/bootstrap-policy` generates.

use skeg_object::{Value, value};
use skeg_release::{Feature, Minor, Release};

use super::GROUP;
use super::objects::Kind;
use super::reconcile::AUTOUPDATE;

const TABLE: &str = include_str!("bootstrap.txt");

/// Returns every default role and binding of a release, as a complete API object.
pub fn bootstrap_objects(release: Release) -> Vec<(Kind, Value)> {
    read(lines_of(release))
}

/// Returns the default ClusterRole of this name, or null if there is none.
pub(super) fn cluster_role(name: &str, release: Release) -> Value {
    let mut lines =
        lines_of(release).skip_while(|line| line.strip_prefix("ClusterRole ") != Some(name));
    let lines = lines
        .next()
        .into_iter()
        .chain(lines.take_while(|line| line.starts_with(' ')));
    read(lines).pop().map(|(_, role)| role).unwrap_or_default()
}

/// The lines of the table that a release has, without their `when` clauses.
fn lines_of(release: Release) -> impl Iterator<Item = &'static str> {
    let mut has_object = false;
    let lines = TABLE.lines().filter(|line| !line.starts_with('#'));
    lines.filter_map(move |line| {
        let (fact, applies) = match line.split_once(" when ") {
            None => (line, true),
            Some((fact, clauses)) => {
                let mut clauses = clauses.split(" when ");
                (fact, clauses.any(|clause| holds(clause, release)))
            }
        };
        if !line.starts_with(' ') {
            has_object = applies;
        }
        (has_object && applies).then_some(fact)
    })
}

/// Whether every mark of a clause such as `since=1.35 gate=!ComponentFlagz` holds.
fn holds(clause: &str, release: Release) -> bool {
    let minor = |text: &str| text.parse::<Minor>().expect("the table names releases");
    let is_enabled =
        |name| release.is_enabled(Feature::named(name).expect("the table names gates"));
    clause.split(' ').all(|mark| match mark.split_once('=') {
        Some(("since", version)) => release.minor() >= minor(version),
        Some(("until", version)) => release.minor() <= minor(version),
        Some(("gate", name)) => match name.strip_prefix('!') {
            Some(name) => !is_enabled(name),
            None => is_enabled(name),
        },
        _ => unreachable!("the table has no mark {mark}"),
    })
}

/// Parses lines of the table. A line that starts with a kind begins an object, and the lines after
/// it add to that object.
fn read<'a>(lines: impl Iterator<Item = &'a str>) -> Vec<(Kind, Value)> {
    let mut objects: Vec<(Kind, Value)> = Vec::new();
    for line in lines {
        let (keyword, rest) = line.trim_start().split_once(' ').unwrap_or_default();
        match (Kind::named(keyword), objects.last_mut()) {
            (Some(kind), _) => objects.push((kind, object(keyword, rest))),
            (None, Some((_, object))) => add_fact(object, keyword, rest),
            (None, None) => unreachable!("the table starts with an object"),
        }
    }
    objects
}

fn object(kind: &str, id: &str) -> Value {
    let mut metadata = named(id);
    metadata.set(
        "labels",
        value!({"kubernetes.io/bootstrapping": "rbac-defaults"}),
    );
    metadata.set("annotations", value!({AUTOUPDATE: "true"}));
    value!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": metadata})
}

/// Parses `[namespace/]name`.
fn named(id: &str) -> Value {
    match id.split_once('/') {
        Some((namespace, name)) => value!({"namespace": namespace, "name": name}),
        None => value!({"name": id}),
    }
}

/// Adds the label, aggregation selector, rule, role reference or subject on one line to an object.
fn add_fact(object: &mut Value, keyword: &str, fact: &str) {
    let pairs = || fact.split(' ').filter_map(|pair| pair.split_once('='));
    let reference = || {
        let (kind, id) = fact.split_once(' ').unwrap_or_default();
        let mut reference = named(id);
        reference.set("kind", kind);
        if kind != "ServiceAccount" {
            reference.set("apiGroup", GROUP);
        }
        reference
    };
    match keyword {
        "label" => object
            .entry("metadata")
            .entry("labels")
            .make_map()
            .extend(pairs()),
        "aggregate" => {
            let selector = value!({"matchLabels": (Value::Map(pairs().collect()))});
            push(
                object
                    .entry("aggregationRule")
                    .entry("clusterRoleSelectors"),
                selector,
            );
        }
        "rule" => {
            let lists = pairs().map(|(key, list)| (key, list.split(',').collect::<Value>()));
            push(object.entry("rules"), Value::Map(lists.collect()));
        }
        "role" => object.set("roleRef", reference()),
        "subject" => push(object.entry("subjects"), reference()),
        _ => unreachable!("the table has no keyword {keyword}"),
    }
}

fn push(list: &mut Value, item: Value) {
    match list {
        Value::List(items) => items.push(item),
        _ => *list = value!([item]),
    }
}
