//! Runs tables of test cases through a kind's rules. Each case is a merge patch to a valid object,
//! written in YAML, and the expected result.

use std::collections::BTreeSet;

use skeg_kinds::{Rules, Write, strategy};
use skeg_object::{Errors, Time, Value, value};
use skeg_release::{Choices, Minor, Release};
use skeg_schema::{builtin, yaml};

const CREATED: &str = "2024-01-01T00:00:00Z";
/// Five minutes after [`CREATED`].
const NOW: &str = "2024-01-01T00:05:00Z";

/// A valid object to test with, the path in it that patches apply to, and the release whose rules
/// judge it. That is 1.34 unless a test chooses another.
#[derive(Clone)]
pub(crate) struct Subject {
    object: Value,
    namespaced: bool,
    place: String,
    release: Release,
}

pub(crate) fn parse(text: &str) -> Value {
    yaml::parse(text.as_bytes()).unwrap_or_else(|error| panic!("{text}: {error}"))
}

impl Subject {
    /// Builds a subject from a `kind` such as `apps/v1 Deployment`. Its name is `sample`, unless
    /// `fields` gives one.
    pub(crate) fn namespaced(kind: &str, fields: &str) -> Self {
        Self {
            namespaced: true,
            ..Self::cluster_wide(kind, fields).with("{metadata: {namespace: shop}}")
        }
    }

    pub(crate) fn cluster_wide(kind: &str, fields: &str) -> Self {
        let (api_version, kind) = kind.split_once(' ').expect("an apiVersion and a kind");
        let metadata = value!({"name": "sample", "uid": "1234", "creationTimestamp": CREATED});
        let object = value!({"apiVersion": api_version, "kind": kind, "metadata": metadata});
        Self {
            object,
            namespaced: false,
            place: String::new(),
            release: Release::of(Minor::V1_34),
        }
        .with(fields)
    }

    /// Returns the subject with a patch applied. A `status` in the patch counts as stored in
    /// updates and table rows.
    pub(crate) fn with(&self, patch: &str) -> Self {
        Self {
            object: self.patched(&self.object, patch),
            ..self.clone()
        }
    }

    /// Returns the subject under the rules of another version, with its default feature gates.
    pub(crate) fn on(&self, minor: Minor) -> Self {
        Self {
            release: Release::of(minor),
            ..self.clone()
        }
    }

    /// Returns the subject with the gates of its version set as by `--feature-gates`, such as
    /// `AllAlpha=true,EnvFiles=false`.
    pub(crate) fn gated(&self, gates: &str) -> Self {
        let mut choices = Choices::default();
        for setting in gates.split(',') {
            let (name, wanted) = setting.split_once('=').expect("a name and a value");
            let wanted = wanted.parse().expect("true or false");
            choices.feature_gates.push((name.to_owned(), wanted));
        }
        Self {
            release: Release::new(self.release.minor(), &choices).expect("valid feature gates"),
            ..self.clone()
        }
    }

    /// Applies later patches at a path such as `spec.containers[0]`. Expected paths that start with
    /// a dot are relative to it.
    pub(crate) fn at(&self, place: &str) -> Self {
        Self {
            place: place.to_owned(),
            ..self.clone()
        }
    }

    /// Asserts that creating the object with each patch gives exactly the listed errors, written
    /// like `Required spec.a, Invalid spec.b`.
    #[track_caller]
    pub(crate) fn creates(&self, cases: &[(&str, &str)]) {
        self.check_errors(cases, |patch| self.create(patch));
    }

    /// As [`Self::creates`], for updates.
    #[track_caller]
    pub(crate) fn updates(&self, cases: &[(&str, &str)]) {
        self.updates_through("", cases);
    }

    #[track_caller]
    pub(crate) fn updates_through(&self, subresource: &str, cases: &[(&str, &str)]) {
        self.check_errors(cases, |patch| self.update(subresource, patch));
    }

    /// Asserts that creating the object with each patch leaves it with the listed fields. Null
    /// stands for a field that is absent.
    #[track_caller]
    pub(crate) fn becomes(&self, cases: &[(&str, &str)]) {
        self.check_fields(cases, |patch| self.create(patch));
    }

    /// As [`Self::becomes`], for updates.
    #[track_caller]
    pub(crate) fn becomes_through(&self, subresource: &str, cases: &[(&str, &str)]) {
        self.check_fields(cases, |patch| self.update(subresource, patch));
    }

    /// Asserts that creating the object with each patch gives warnings about exactly the listed
    /// paths.
    #[track_caller]
    pub(crate) fn warns(&self, cases: &[(&str, &str)]) {
        check(cases, |patch, expected| {
            let (_, warnings) = self.create(patch).map_err(|errors| format!("{errors:?}"))?;
            self.compare(
                warnings
                    .iter()
                    .filter_map(|warning| warning.split(": ").next())
                    .map(str::to_owned),
                expected,
            )
        });
    }

    /// Asserts the table row of the object with each patch, five minutes after its creation. The
    /// cells after the name are written like `1/1|5m`.
    #[track_caller]
    pub(crate) fn shows(&self, cases: &[(&str, &str)]) {
        check(cases, |patch, expected| {
            let strategy = self.rules().strategy;
            let mut row = strategy.row(&self.completed(self.patched(&self.stored(), patch)), now());
            assert_eq!(
                row.cells.len(),
                strategy.columns().len(),
                "a row needs a cell for each column"
            );
            row.narrow_to(&strategy.columns(), self.release);
            let cells = row.cells[1..].iter().map(|cell| {
                cell.as_str()
                    .map_or_else(|| cell.to_string(), str::to_owned)
            });
            let shown = cells.collect::<Vec<_>>().join("|");
            if shown == expected {
                Ok(())
            } else {
                Err(shown)
            }
        });
    }

    /// Asserts that each patch's fields are ratcheted: a create drops or rejects them, but an
    /// object that was stored with them can be updated and keeps them.
    #[track_caller]
    pub(crate) fn keeps_only_if_stored(&self, patches: &[&str]) {
        for patch in patches {
            let has_patch = |mut object: Value| contains(self.focus(&mut object), &parse(patch));
            assert!(
                !self
                    .create(patch)
                    .is_ok_and(|(created, _)| has_patch(created)),
                "a create keeps {patch}"
            );

            let old = self.completed(self.patched(&self.stored(), patch));
            let mut labelled = old.clone();
            labelled
                .entry("metadata")
                .entry("labels")
                .set("team", "post");
            let outcome = self.enforce(
                labelled,
                &Write {
                    old: Some(&old),
                    ..Write::create(self.release)
                },
            );
            let (updated, _) =
                outcome.unwrap_or_else(|errors| panic!("{patch} is refused: {errors:?}"));
            assert!(has_patch(updated), "an update drops {patch}");
        }
    }

    /// Stores the object with the patch `stored`, without validation, and returns the paths of the
    /// errors in an update with the patch `update`.
    pub(crate) fn errors_after_storing(&self, stored: &str, update: &str) -> Vec<String> {
        let old = self.completed(self.patched(&self.stored(), stored));
        let outcome = self.enforce(
            self.patched(&old, update),
            &Write {
                old: Some(&old),
                ..Write::create(self.release)
            },
        );
        outcome
            .err()
            .unwrap_or_default()
            .iter()
            .map(|error| error.path.to_string())
            .collect()
    }

    /// The value that a field selector sees, or `None` if it may not name the field.
    pub(crate) fn field(&self, name: &str) -> Option<String> {
        let strategy = self.rules().strategy;
        let key = strategy.selectable(name)?;
        let found = strategy
            .fields(&self.stored())
            .into_iter()
            .find(|(known, _)| known == key);
        Some(found.map(|(_, value)| value.into()).unwrap_or_default())
    }

    /// The object as a create leaves it, but with any status that the subject has.
    pub(crate) fn stored(&self) -> Value {
        let (mut object, _) = self
            .create("{}")
            .unwrap_or_else(|errors| panic!("the subject is invalid: {errors:?}"));
        if let Some(status) = self.object.get("status") {
            merge(object.entry("status"), status.clone());
        }
        self.completed(object)
    }

    /// The object as a valid update leaves it.
    pub(crate) fn updated(&self, subresource: &str, patch: &str) -> Value {
        self.update(subresource, patch)
            .unwrap_or_else(|errors| panic!("the update is invalid: {errors:?}"))
            .0
    }

    fn rules(&self) -> Rules<'static> {
        let api_version = self.object.api_version();
        let kind = self.object.kind();
        let schema = builtin::Scheme::of(self.release.minor())
            .by_kind(api_version, kind)
            .expect("a built-in kind");
        let has_status = schema.fields().iter().any(|field| field.name == "status");
        Rules {
            release: self.release,
            schema,
            strategy: strategy(api_version, kind),
            namespaced: self.namespaced,
            has_status,
        }
    }

    fn create(&self, patch: &str) -> Outcome {
        self.enforce(
            self.patched(&self.object, patch),
            &Write::create(self.release),
        )
    }

    fn update(&self, subresource: &str, patch: &str) -> Outcome {
        let old = self.stored();
        self.enforce(
            self.patched(&old, patch),
            &Write {
                old: Some(&old),
                subresource,
                ..Write::create(self.release)
            },
        )
    }

    fn enforce(&self, object: Value, write: &Write<'_>) -> Outcome {
        let mut object = self.completed(object);
        let warnings = self.rules().enforce(&mut object, write)?;
        let texts = warnings.into_iter().map(|warning| warning.text);
        Ok((self.completed(object), texts.collect()))
    }

    fn completed(&self, mut object: Value) -> Value {
        let unknown = self
            .rules()
            .schema
            .conform(&mut object)
            .expect("well-typed fields");
        assert!(unknown.is_empty(), "unknown fields: {unknown:?}");
        self.rules()
            .complete(&mut object)
            .expect("well-typed defaults");
        object
    }

    fn patched(&self, object: &Value, patch: &str) -> Value {
        let mut object = object.clone();
        merge(self.focus(&mut object), parse(patch));
        object
    }

    fn focus<'a>(&self, object: &'a mut Value) -> &'a mut Value {
        let steps = self
            .place
            .split(['.', '[', ']'])
            .filter(|step| !step.is_empty());
        steps.fold(object, |value, step| match (step.parse::<usize>(), value) {
            (Ok(index), Value::List(items)) => &mut items[index],
            (_, value) => value.entry(step),
        })
    }

    #[track_caller]
    fn check_errors(&self, cases: &[(&str, &str)], write: impl Fn(&str) -> Outcome) {
        check(cases, |patch, expected| {
            let errors = write(patch).err().unwrap_or_default();
            self.compare(
                errors
                    .iter()
                    .map(|error| format!("{:?} {}", error.problem, error.path)),
                expected,
            )
        });
    }

    #[track_caller]
    fn check_fields(&self, cases: &[(&str, &str)], write: impl Fn(&str) -> Outcome) {
        check(cases, |patch, expected| {
            let (mut object, _) = write(patch).map_err(|errors| format!("{errors:?}"))?;
            let found = self.focus(&mut object);
            if contains(found, &parse(expected)) {
                Ok(())
            } else {
                Err(found.to_string())
            }
        });
    }

    fn compare(&self, found: impl Iterator<Item = String>, expected: &str) -> Result<(), String> {
        let in_full = |word: &str| {
            if word.starts_with('.') {
                format!("{}{word}", self.place)
            } else {
                word.into()
            }
        };
        let items = expected.split(", ").filter(|item| !item.is_empty());
        let expected: BTreeSet<_> = items
            .map(|item| item.split(' ').map(in_full).collect::<Vec<_>>().join(" "))
            .collect();
        let found: BTreeSet<_> = found.collect();
        if found == expected {
            Ok(())
        } else {
            Err(Vec::from_iter(found).join(", "))
        }
    }
}

/// The object as it would be stored, and the warnings about it.
type Outcome = Result<(Value, Vec<String>), Errors>;

fn now() -> Time {
    NOW.parse().expect("a time")
}

/// Reports every case that fails, with what it gave instead.
#[track_caller]
fn check(cases: &[(&str, &str)], run: impl Fn(&str, &str) -> Result<(), String>) {
    let failure = |&(patch, expected): &(&str, &str)| {
        run(patch, expected)
            .err()
            .map(|found| format!("{patch}\n  expected: {expected}\n     found: {found}"))
    };
    let failures: Vec<_> = cases.iter().filter_map(failure).collect();
    assert!(failures.is_empty(), "\n{}", failures.join("\n"));
}

fn contains(found: &Value, expected: &Value) -> bool {
    match (found, expected) {
        (Value::Map(_), Value::Map(fields)) => fields
            .iter()
            .all(|(key, field)| contains(&found[key], field)),
        (Value::List(items), Value::List(expected)) => {
            items.len() == expected.len()
                && items
                    .iter()
                    .zip(expected)
                    .all(|(item, expected)| contains(item, expected))
        }
        _ => found == expected,
    }
}

fn merge(target: &mut Value, patch: Value) {
    target.make_map();
    *target = skeg_patch::merge_patch(target.take(), patch).expect("a patch that is a map");
}
