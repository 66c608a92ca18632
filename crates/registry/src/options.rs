//! `CreateOptions`, `UpdateOptions`, `PatchOptions`, `DeleteOptions` and `ListOptions`, as the
//! client gave them, and their validation.

use skeg_object::{Errors, GroupName, Path, Status, Value, value};
use skeg_release::{Feature, Release};
use skeg_schema::api::meta::v1 as meta;

use crate::{PatchType, Result};

const IGNORE_READ_ERROR: &str = "ignoreStoreReadErrorWithClusterBreakingPotential";

/// Turns the errors in options of `kind` into a 422.
fn check(kind: &str, errors: Errors) -> Result<()> {
    if errors.is_empty() {
        return Ok(());
    }
    Err(Status::invalid(
        GroupName::new("meta.k8s.io", kind),
        "",
        errors,
    ))
}

fn check_dry_run(dry_run: &[String], errors: &mut Errors) {
    if dry_run.iter().any(|stage| stage != "All") {
        errors.push(Path::from("dryRun").not_supported(dry_run.to_vec(), &["All"]));
    }
}

/// The options as an object of `kind`, without the fields that are unset.
fn as_object(kind: &str, mut options: Value) -> Value {
    options
        .make_map()
        .retain(|_, value| !value.is_null() && *value != "" && *value != value!([]));
    options
        .make_map()
        .extend([("apiVersion", "meta.k8s.io/v1"), ("kind", kind)]);
    options
}

/// The options of a create, an update or a patch.
#[derive(Clone, Debug, Default)]
pub struct WriteOptions {
    /// `["All"]` for a dry run, and otherwise empty.
    pub dry_run: Vec<String>,
    /// The name under which the write's fields are recorded in `managedFields`.
    pub field_manager: String,
    /// The request's `User-Agent`, which names the field manager if `field_manager` is empty.
    pub user_agent: String,
    /// What to do with unknown and duplicate fields: `Strict`, `Warn` or `Ignore`. Empty means
    /// `Warn`.
    pub field_validation: String,
    /// Whether a server-side apply takes over the fields that it conflicts on.
    pub force: Option<bool>,
}

impl WriteOptions {
    /// For the API server's own writes. Clients expect upstream's manager name on them.
    pub fn system() -> Self {
        Self {
            field_manager: "kube-apiserver".to_owned(),
            ..Self::default()
        }
    }

    pub(crate) fn is_dry_run(&self) -> bool {
        !self.dry_run.is_empty()
    }

    /// The field manager: the one that was given, or else the product name in the `User-Agent`.
    pub(crate) fn manager(&self) -> String {
        if !self.field_manager.is_empty() {
            return self.field_manager.clone();
        }
        let mut product: String = self
            .user_agent
            .chars()
            .take_while(|&c| c != '/')
            .filter(|c| !c.is_control())
            .collect();
        product.truncate(product.floor_char_boundary(skeg_kinds::MAX_MANAGER_LENGTH));
        product
    }

    pub(crate) fn validate(&self, kind: &str, patch: Option<PatchType>) -> Result<()> {
        let mut errors = Errors::new();
        match patch {
            Some(PatchType::Apply) if self.field_manager.is_empty() => {
                errors.push(Path::from("fieldManager").required("is required for apply patch"));
            }
            Some(other) if other != PatchType::Apply && self.force.is_some() => {
                errors.push(
                    Path::from("force").forbidden("may not be specified for non-apply patch"),
                );
            }
            _ => {}
        }
        skeg_kinds::validate_manager(&self.field_manager, || "fieldManager".into(), &mut errors);
        check_dry_run(&self.dry_run, &mut errors);
        let levels = ["", "Ignore", "Strict", "Warn"];
        if !levels.contains(&self.field_validation.as_str()) {
            errors
                .push(Path::from("fieldValidation").not_supported(&self.field_validation, &levels));
        }
        check(kind, errors)
    }

    pub(crate) fn to_value(&self, kind: &str) -> Value {
        let Self {
            dry_run,
            field_manager,
            field_validation,
            ..
        } = self;
        let options = value!({
            "dryRun": (dry_run.clone()), "fieldManager": field_manager,
            "fieldValidation": field_validation,
        });
        as_object(kind, options)
    }
}

/// The options of a delete.
#[derive(Clone, Debug, Default)]
pub struct DeleteOptions {
    /// `["All"]` for a dry run, and otherwise empty.
    pub dry_run: Vec<String>,
    /// How long a pod has to stop. `None` leaves that to the object.
    pub grace_period_seconds: Option<i64>,
    /// The deprecated form of `propagation_policy`.
    pub orphan_dependents: Option<bool>,
    /// What becomes of the object's dependents: `Foreground`, `Background` or `Orphan`.
    pub propagation_policy: Option<String>,
    /// A precondition: the object must have this uid.
    pub uid: Option<String>,
    /// A precondition: the object must have this resourceVersion.
    pub resource_version: Option<String>,
    /// `ignoreStoreReadErrorWithClusterBreakingPotential`: the object cannot be read, and is to be
    /// removed unseen.
    pub ignores_read_error: bool,
}

impl DeleteOptions {
    /// Reads a `DeleteOptions` object in [canonical form](skeg_schema::Schema::conform).
    pub fn from_value(options: &Value) -> Self {
        let options = meta::DeleteOptions::of(options);
        Self {
            dry_run: options.dry_run().strs().map(str::to_owned).collect(),
            grace_period_seconds: options.grace_period_seconds().opt(),
            orphan_dependents: options.orphan_dependents().opt(),
            propagation_policy: options.propagation_policy().opt().map(str::to_owned),
            uid: options.preconditions().uid().opt().map(str::to_owned),
            resource_version: options
                .preconditions()
                .resource_version()
                .opt()
                .map(str::to_owned),
            ignores_read_error: options
                .ignore_store_read_error_with_cluster_breaking_potential()
                .get(),
        }
    }

    pub(crate) fn is_dry_run(&self) -> bool {
        !self.dry_run.is_empty()
    }

    /// Whether this is an unsafe delete. Without its feature gate, the option is ignored.
    pub(crate) fn is_unsafe(&self, release: Release) -> bool {
        self.ignores_read_error && release.is_enabled(Feature::AllowUnsafeMalformedObjectDeletion)
    }

    /// Refuses the options that make no sense for an object that nobody can read.
    fn check_unsafe(&self, errors: &mut Errors) {
        let has_preconditions = self.uid.is_some() || self.resource_version.is_some();
        for (other, is_set) in [
            ("propagationPolicy", self.propagation_policy.is_some()),
            ("orphanDependents", self.orphan_dependents.is_some()),
            ("gracePeriodSeconds", self.grace_period_seconds.is_some()),
            ("preconditions", has_preconditions),
        ] {
            if is_set {
                let why = format!("cannot be set together with .{other}");
                errors.push(Path::from(IGNORE_READ_ERROR).invalid(true, why));
            }
        }
    }

    pub(crate) fn validate_for_collection(&self, release: Release) -> Result<()> {
        self.validate(release)?;
        let why = "is not allowed with DELETECOLLECTION, try again after removing the option";
        let refusal = Path::from(IGNORE_READ_ERROR).invalid(true, why);
        let errors = Errors::from_iter(self.is_unsafe(release).then_some(refusal));
        check("DeleteOptions", errors)
    }

    pub(crate) fn validate(&self, release: Release) -> Result<()> {
        let mut errors = Errors::new();
        if let Some(policy) = &self.propagation_policy {
            let path = Path::from("propagationPolicy");
            let policies = ["Foreground", "Background", "Orphan"];
            if self.orphan_dependents.is_some() {
                errors.push(path.invalid(
                    policy,
                    "orphanDependents and deletionPropagation cannot be both set",
                ));
            }
            if !policies.contains(&policy.as_str()) {
                errors.push(path.not_supported(policy, &[&policies[..], &["nil"]].concat()));
            }
        }
        check_dry_run(&self.dry_run, &mut errors);
        if self.is_unsafe(release) {
            self.check_unsafe(&mut errors);
        }
        check("DeleteOptions", errors)
    }

    /// The options as a `DeleteOptions` object, for webhooks, the audit log and other servers.
    pub fn to_value(&self) -> Value {
        let mut options = value!({
            "dryRun": (self.dry_run.clone()),
            "gracePeriodSeconds": (self.grace_period_seconds),
            "orphanDependents": (self.orphan_dependents),
            "propagationPolicy": (self.propagation_policy.as_ref()),
        });
        for (key, wanted) in [
            ("uid", &self.uid),
            ("resourceVersion", &self.resource_version),
        ] {
            if let Some(wanted) = wanted {
                options.entry("preconditions").set(key, wanted);
            }
        }
        as_object("DeleteOptions", options)
    }
}

/// The options of a list, a watch or a deletecollection.
#[derive(Clone, Debug, Default)]
pub struct ListOptions {
    /// The label selector, in its text form.
    pub label_selector: String,
    /// The field selector, in its text form.
    pub field_selector: String,
    /// Empty for the latest state, `0` for any, or else a revision.
    pub resource_version: String,
    /// How a list treats `resource_version`: `Exact`, `NotOlderThan` or empty.
    pub resource_version_match: String,
    /// The most objects in one page. 0 means no limit.
    pub limit: usize,
    /// The token from the previous page.
    pub continue_token: String,
    /// When the server ends a watch.
    pub timeout_seconds: Option<u64>,
    /// Whether a watch gets `BOOKMARK` events.
    pub allow_watch_bookmarks: bool,
    /// Whether a watch starts with an `ADDED` event for each existing object.
    pub send_initial_events: Option<bool>,
}

impl ListOptions {
    pub(crate) fn validate_list(&self) -> Result<()> {
        let mut errors = self.check_match(&["Exact", "NotOlderThan", ""]);
        let mut forbid = |path: &str, why| errors.push(Path::from(path).forbidden(why));
        match (
            self.resource_version_match.as_str(),
            self.resource_version.as_str(),
        ) {
            ("", _) => {}
            (_, "") => forbid(
                "resourceVersionMatch",
                "resourceVersionMatch is forbidden unless resourceVersion is provided",
            ),
            ("Exact", "0") => forbid(
                "resourceVersionMatch",
                r#"resourceVersionMatch "exact" is forbidden for resourceVersion "0""#,
            ),
            _ => {}
        }
        if self.send_initial_events.is_some() {
            forbid(
                "sendInitialEvents",
                "sendInitialEvents is forbidden for list",
            );
        }
        check("ListOptions", errors)
    }

    pub(crate) fn validate_watch(&self, release: Release) -> Result<()> {
        let mut errors = self.check_match(&["NotOlderThan"]);
        let path = Path::from("resourceVersionMatch");
        match (
            self.send_initial_events,
            self.resource_version_match.as_str(),
        ) {
            (None, "") | (Some(_), "NotOlderThan") => {}
            (None, _) => errors.push(path.forbidden(
                "resourceVersionMatch is forbidden for watch unless sendInitialEvents is provided",
            )),
            (Some(_), _) => errors.push(path.forbidden(
                "sendInitialEvents requires setting resourceVersionMatch to NotOlderThan",
            )),
        }
        if self.send_initial_events.is_some() && !release.is_enabled(Feature::WatchList) {
            errors.push(Path::from("sendInitialEvents").forbidden(
                "sendInitialEvents is forbidden for watch unless the WatchList feature gate is \
                 enabled",
            ));
        }
        check("ListOptions", errors)
    }

    /// The checks of `resourceVersionMatch` that lists and watches share.
    fn check_match(&self, supported: &[&str]) -> Errors {
        let path = Path::from("resourceVersionMatch");
        let given = self.resource_version_match.as_str();
        let mut errors = Errors::new();
        if !given.is_empty() && !supported.contains(&given) {
            errors.push(path.not_supported(given, supported));
        }
        if !given.is_empty() && !self.continue_token.is_empty() {
            errors.push(
                path.forbidden("resourceVersionMatch is forbidden when continue is provided"),
            );
        }
        errors
    }
}

/// Reads a resourceVersion as a revision of the store. Both an empty one and `0` give 0.
pub(crate) fn parse_revision(text: &str) -> Result<u64> {
    match text {
        "" => Ok(0),
        _ => text.parse().map_err(|_| {
            Status::bad_request(format_args!(
                "invalid resource version: resourceVersion: Invalid value: {text:?}: \
                 strconv.ParseUint: parsing {text:?}: invalid syntax"
            ))
        }),
    }
}
