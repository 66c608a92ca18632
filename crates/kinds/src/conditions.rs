//! Reading and setting `status.conditions`.

use skeg_object::{Time, Value, value};

/// The condition of a type, if the object has it.
pub fn find<'a>(object: &'a Value, kind: &str) -> Option<&'a Value> {
    object["status"]["conditions"].items().iter().find(|condition| condition["type"] == kind)
}

/// Whether the object has the condition with the status `True`.
pub fn holds(object: &Value, kind: &str) -> bool {
    find(object, kind).is_some_and(|condition| condition["status"] == "True")
}

/// A condition to report.
#[derive(Clone, Copy, Debug)]
pub struct Condition<'a> {
    pub kind: &'a str,
    pub holds: bool,
    pub reason: &'a str,
    pub message: &'a str,
}

impl Condition<'_> {
    /// Adds or replaces the condition. Its transition time moves only if its status changes.
    pub fn set(self, object: &mut Value, now: Time) {
        let status = if self.holds { "True" } else { "False" };
        let since =
            find(object, self.kind).filter(|old| old["status"] == status).and_then(|old| old.get("lastTransitionTime"));
        let since = since.map_or_else(|| now.into(), Value::clone);
        let mut condition = value!({
            "type": (self.kind), "status": status, "reason": (self.reason), "message": (self.message), "lastTransitionTime": since,
        });
        let mut conditions = object["status"]["conditions"].items().to_vec();
        match conditions.iter_mut().find(|old| old["type"] == self.kind) {
            Some(old) => *old = condition.take(),
            None => conditions.push(condition),
        }
        object.entry("status").set("conditions", conditions);
    }
}
