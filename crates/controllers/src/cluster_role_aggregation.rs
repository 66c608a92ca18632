//! The ClusterRole aggregation controller. A ClusterRole with an `aggregationRule` gets the rules
//! of all the ClusterRoles that this selects.

use skeg_client::resources::CLUSTER_ROLES;
use skeg_client::{Client, Indexer, Informer, Key, Result};
use skeg_object::selector::LabelSelector;
use skeg_object::{Status, Value};
use skeg_runtime::{Action, Controller};
use skeg_schema::View;
use skeg_schema::api::rbac::v1::ClusterRole;

use crate::Context;

/// Finds the roles that may have an aggregation rule. Its one term is its own name.
static AGGREGATED: Indexer = Indexer {
    name: "aggregationRule",
    terms: |role| {
        if role.mentions("aggregationRule") {
            vec!["aggregationRule".into()]
        } else {
            Vec::new()
        }
    },
};

pub(crate) async fn run(context: Context) {
    let roles = context.informer(CLUSTER_ROLES);
    // Any role may bear on any other, so there is one key for all.
    let controller =
        Controller::new("ClusterRoleAggregator").watch_with(&roles, |_| vec![Key::default()]);
    controller.run(|_| reconcile(&context.client, &roles)).await;
}

async fn reconcile(client: &Client, roles: &Informer) -> Result<Action> {
    // One role's failure must not hold up the others.
    let mut outcome = Ok(());
    for role in roles.by_index(&AGGREGATED, AGGREGATED.name) {
        outcome = outcome.and(aggregate(client, roles, role.tree()).await);
    }
    outcome?;
    Ok(Action::await_change())
}

async fn aggregate(client: &Client, roles: &Informer, mut role: Value) -> Result<()> {
    let Some(rule) = ClusterRole::of(&role).aggregation_rule().present() else {
        return Ok(());
    };
    let mut rules = Vec::new();
    for selector in rule.cluster_role_selectors().as_slice() {
        let selector = LabelSelector::from_value(selector).map_err(Status::bad_request)?;
        for source in roles
            .selected("", &selector)
            .iter()
            .filter(|source| source.key.name != role.name())
        {
            for rule in ClusterRole::of(&source.tree()).rules().as_slice() {
                if !rules.contains(rule) {
                    rules.push(rule.clone());
                }
            }
        }
    }
    if rules != ClusterRole::of(&role).rules().as_slice() {
        role.set("rules", rules);
        client.update(CLUSTER_ROLES, role).await?;
    }
    Ok(())
}
