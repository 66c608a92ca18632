//! The ComponentStatuses that `kubectl get componentstatuses` shows. None is stored: each request
//! finds them out anew.

use skeg_object::{Value, value};
use skeg_schema::api::core::v1::ComponentStatus;

use crate::selection::Selection;
use crate::{Call, Object, Page, Reply, Result};

/// A part of the control plane that upstream runs as a program of its own.
pub struct Component {
    /// The name of its ComponentStatus.
    pub name: &'static str,
    /// The supervised tasks that do its work. It is healthy while they all are.
    pub tasks: Vec<&'static str>,
}

impl Call<'_> {
    pub(crate) fn is_for_component_statuses(&self) -> bool {
        self.resource().is("", "componentstatuses")
    }

    pub(crate) fn get_component_status(&self) -> Result<Reply> {
        let mut statuses = self.component_statuses().into_iter();
        let found = statuses.find(|status| status.name() == self.name());
        let status = found.ok_or_else(|| self.not_found(self.name()))?;
        Ok(Reply::stored(200, to_object(&status)))
    }

    pub(crate) fn list_component_statuses(&self, selection: &Selection) -> Page {
        let statuses = self.component_statuses();
        let selected = statuses
            .iter()
            .filter(|status| selection.matches_unlabelled(status.name()));
        Page {
            items: selected.map(to_object).collect(),
            revision: self.registry().store().revision(),
            continue_token: None,
            remaining: None,
        }
    }

    fn component_statuses(&self) -> Vec<Value> {
        let store = self.registry().store();
        let reports = store.supervisor().reports();
        let mut statuses = Vec::new();
        for component in &self.registry().plugins.components {
            let failure = reports
                .iter()
                .find(|task| !task.is_healthy && component.tasks.contains(&task.name))
                .map(|task| format!("the task {} has panicked", task.name));
            statuses.push(status(component.name, failure));
        }
        let failure = store.health().err().map(|error| error.to_string());
        statuses.push(status("etcd-0", failure));
        statuses
    }
}

fn status(name: &str, failure: Option<String>) -> Value {
    let condition = match failure {
        None => value!({"type": "Healthy", "status": "True", "message": "ok"}),
        Some(why) => value!({"type": "Healthy", "status": "False", "message": why}),
    };
    value!({
        "apiVersion": "v1",
        "kind": "ComponentStatus",
        "metadata": {"name": name},
        "conditions": [condition],
    })
}

fn to_object(status: &Value) -> Object {
    Object::transient(ComponentStatus::schema(), status)
}
