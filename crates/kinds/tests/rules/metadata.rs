//! Object metadata, whose rules all kinds share.

use skeg_release::Minor;

use crate::harness::Subject;

#[test]
fn errors_in_owner_references_name_the_index_since_1_37() {
    let subject = Subject::namespaced("v1 ConfigMap", "{}").at("metadata");
    let patch = "{ownerReferences: [{apiVersion: a/b/c, kind: Pod, name: web}]}";
    subject.on(Minor::V1_36).creates(&[(
        patch,
        "Invalid .ownerReferences.apiVersion, Invalid .ownerReferences.uid",
    )]);
    subject.on(Minor::V1_37).gated("AllBeta=true").creates(&[(
        patch,
        "Invalid .ownerReferences[0].apiVersion, Required .ownerReferences[0].uid",
    )]);
}
