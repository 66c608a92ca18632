//! A chart's `crds` folders. Helm creates their CRDs only in an install, and never changes one that
//! exists, so an upgrade leaves them missing or stale without a word.

use std::path::Path;

use itertools::Itertools;
use skeg_object::Value;
use skeg_schema::View;
use skeg_schema::api::apiextensions::v1::CustomResourceDefinition;

use super::release::Release;
use crate::Chart;
use crate::Manifest;
use crate::check::kinds;
use crate::check::trial::Trial;
use crate::report::{Code, Commands, Finding, shell_quoted};

impl Trial<'_> {
    /// Reports the CRDs that Helm leaves missing or stale, and the templates that would fail for it.
    pub(super) async fn review_crds_folders(&mut self, release: &Release<'_>) {
        let is_taken_as_installed = release.is_upgrade && !self.knows_crds;
        if is_taken_as_installed && release.folder_crds().next().is_some() {
            let gap = "The cluster's CRDs are not known, so it is taken to have the chart's; \
                       --crds can name them.";
            self.replica.source.gaps.push(gap.to_owned());
        }
        // The copy gets a CRD that templates need in any case, so that they are checked further.
        let mut to_install = Vec::new();
        for crd in release.folder_crds() {
            let live = self.live_object(crd).await;
            if live.is_none() && is_taken_as_installed {
                to_install.push(crd);
                continue;
            }
            if live.is_none() && !release.is_upgrade {
                // Helm creates it.
                continue;
            }
            let fix = command_to_apply(release.chart, crd, &self.replica.source.commands);
            let blocked = release
                .templates()
                .filter(|template| self.awaited_crd(template, &[crd]).is_some())
                .collect_vec();
            if !blocked.is_empty() {
                let why = "in a crds folder, which Helm never applies on an upgrade";
                let findings = blocked
                    .iter()
                    .map(|it| kinds::defined_too_late(it, crd, why));
                self.findings.extend(findings.map(|it| it.with_fix(&fix)));
                to_install.push(crd);
                continue;
            }
            let cause = match &live {
                None => "The cluster lacks it, and Helm never applies a crds folder on an upgrade.",
                Some(live) if self.would_change_api(crd, live).await => {
                    "The cluster has another version of it, which Helm leaves as it is. \
                     New fields would be dropped."
                }
                Some(_) => continue,
            };
            let finding = Finding::new(Code::StaleCrd, &crd.object, cause);
            self.findings.push(finding.at(crd.location()).with_fix(fix));
        }
        self.install_crds(to_install).await;
    }

    /// Whether the manifest of a CRD, once it is defaulted, differs from the live one.
    async fn would_change_api(&self, crd: &Manifest, live: &Value) -> bool {
        let Some(target) = self.target_of(crd) else {
            return false;
        };
        let mut wanted = self.object_to_send(crd, &target.resource);
        let call = target.call(None, "get").await;
        let is_defaulted = call.is_ok_and(|call| call.complete(&mut wanted).is_ok());
        is_defaulted && !define_same_api(live, &wanted)
    }
}

/// Whether two CRDs define the same API. Their conversion webhooks do not count, as an injector
/// fills in the certificates of those.
fn define_same_api(one: &Value, other: &Value) -> bool {
    let one = CustomResourceDefinition::of(one).spec();
    let other = CustomResourceDefinition::of(other).spec();
    one.versions().value() == other.versions().value()
        && one.names().value() == other.names().value()
        && one.scope().get() == other.scope().get()
}

/// The command with which a user applies a file of a `crds` folder by hand.
fn command_to_apply(chart: &Chart, crd: &Manifest, commands: &Commands) -> String {
    let file = crd.location().file;
    let kubectl = commands.kubectl();
    let apply = format!("{kubectl} apply --server-side --force-conflicts -f");
    if Path::new(&file).is_file() {
        return format!("{apply} {}", shell_quoted(&file));
    }
    let chart = chart
        .reference
        .iter()
        .map(|word| shell_quoted(word))
        .join(" ");
    format!("helm show crds {chart} | {apply} -")
}
