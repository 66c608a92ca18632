//! Tests of the kinds in the `apiregistration.k8s.io` group.

use crate::harness::Subject;

#[test]
fn an_api_service_is_named_for_its_version_and_is_local_or_behind_a_service() {
    let fields = "{metadata: {name: v1.example.com}, \
                  spec: {group: example.com, version: v1, groupPriorityMinimum: 1, versionPriority: 1}}";
    let api = Subject::cluster_wide("apiregistration.k8s.io/v1 APIService", fields);
    api.at("spec").creates(&[
        ("version: v2", "Invalid metadata.name"),
        (
            "{groupPriorityMinimum: 20001, versionPriority: 0}",
            "Invalid .groupPriorityMinimum, Invalid .versionPriority",
        ),
        (
            "{caBundle: YQ==, insecureSkipTLSVerify: true}",
            "Invalid .caBundle, Invalid .insecureSkipTLSVerify",
        ),
        (
            "service: {port: 0}",
            "Required .service.name, Required .service.namespace, Invalid .service.port",
        ),
    ]);
    api.at("status").updates_through(
        "status",
        &[(
            "conditions: [{type: A, status: B}]",
            "NotSupported .conditions[0].status",
        )],
    );
    api.shows(&[("{}", "Local|True|5m")]);
    api.with("spec: {service: {namespace: shop, name: api}}")
        .at("status")
        .shows(&[
            ("{}", "shop/api|Unknown|5m"),
            (
                "conditions: [{type: Available, status: 'False', reason: Gone}]",
                "shop/api|False (Gone)|5m",
            ),
        ]);
}
