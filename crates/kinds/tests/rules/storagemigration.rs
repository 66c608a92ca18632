//! Tests of StorageVersionMigrations and StorageVersions.

use skeg_release::Minor;

use crate::harness::Subject;

#[test]
fn a_migration_keeps_its_resource_and_its_outcome() {
    let fields = "spec: {resource: {group: apps, resource: deployments}}";
    let kind = "storagemigration.k8s.io/v1 StorageVersionMigration";
    let migration = Subject::cluster_wide(kind, fields).on(Minor::V1_37);
    migration.creates(&[(
        "spec: {resource: {resource: A}}",
        "Invalid spec.resource.resource",
    )]);
    migration.updates(&[("spec: {resource: {group: batch}}", "Invalid spec")]);
    let done = migration.at("status").with(
        "{resourceVersion: '7', conditions: [{type: Succeeded, status: 'True', reason: Done, \
         lastTransitionTime: '2024-01-01T00:00:00Z'}]}",
    );
    done.updates_through(
        "status",
        &[
            ("resourceVersion: '8'", "Invalid .resourceVersion"),
            ("conditions: null", "Invalid .conditions"),
        ],
    );
    done.shows(&[("{}", "deployments.apps|Succeeded")]);
}

#[test]
fn a_common_encoding_version_is_what_all_servers_write() {
    let kind = "internal.apiserver.k8s.io/v1alpha1 StorageVersion";
    let status = Subject::cluster_wide(kind, "metadata: {name: core.pods}").at("status");
    let one = "storageVersions: [{apiServerID: a, encodingVersion: v1, decodableVersions: [v1]}]";
    status.updates_through(
        "status",
        &[
            (one, "Invalid .commonEncodingVersion"),
            (&format!("{{{one}, commonEncodingVersion: v1}}"), ""),
        ],
    );
}
