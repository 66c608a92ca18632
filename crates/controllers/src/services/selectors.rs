//! An index from a pod's labels to the Services that select it, so that a change to a pod costs no
//! scan of all Services.

use std::collections::{BTreeSet, HashMap};

use parking_lot::Mutex;
use skeg_client::{Change, Entry, Informer, Key};
use skeg_object::{Str, Value};
use skeg_runtime::Controller;

use super::backends::selector;

/// One label in one namespace.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Label {
    namespace: Str,
    key: Str,
    value: Str,
}

#[derive(Default)]
pub(super) struct Selectors(Mutex<State>);

#[derive(Default)]
struct State {
    /// Each Service's selector, and the label under which it is filed.
    selectors: HashMap<Key, (Value, Label)>,
    /// A pod must have every label of a selector, so any one of them leads from the pod to the
    /// Service.
    by_label: HashMap<Label, BTreeSet<Key>>,
}

impl Selectors {
    /// Makes `controller` reconcile a Service when it changes, and when a pod changes that it
    /// selects or did select.
    pub(super) fn watch<'a>(
        &'a self,
        controller: Controller<'a>,
        services: &Informer,
        pods: &Informer,
    ) -> Controller<'a> {
        controller
            .watch_with(services, |change| self.on_service_change(change))
            .watch_with(pods, |change| {
                change
                    .entries()
                    .flat_map(|pod| self.selecting(pod))
                    .collect()
            })
    }

    fn on_service_change(&self, change: &Change) -> Vec<Key> {
        let key = &change.entry().key;
        let mut state = self.0.lock();
        state.remove(key);
        if let Some(selector) = selector(change.new_tree()) {
            state.insert(key, selector);
        }
        vec![key.clone()]
    }

    /// The Services that select a pod. A pod without an address is no endpoint, and has none.
    pub(super) fn selecting(&self, pod: &Entry) -> Vec<Key> {
        let state = self.0.lock();
        if state.selectors.is_empty() || pod.field("status.podIP").is_empty() {
            return Vec::new();
        }
        let selects = |service: &&Key| {
            let (selector, _) = &state.selectors[*service];
            selector
                .entries()
                .all(|(key, wanted)| pod.labels()[key] == *wanted)
        };
        let candidates =
            labels(&pod.key.namespace, pod.labels()).filter_map(|label| state.by_label.get(&label));
        candidates.flatten().filter(selects).cloned().collect()
    }
}

fn labels<'a>(namespace: &'a Str, labels: &'a Value) -> impl Iterator<Item = Label> + 'a {
    labels.entries().map(|(key, value)| Label {
        namespace: namespace.clone(),
        key: Str::new(key),
        value: value.text().into(),
    })
}

impl State {
    fn insert(&mut self, service: &Key, selector: &Value) {
        let services_under = |label: &Label| self.by_label.get(label).map_or(0, BTreeSet::len);
        let Some(rarest) = labels(&service.namespace, selector).min_by_key(services_under) else {
            return;
        };
        self.by_label
            .entry(rarest.clone())
            .or_default()
            .insert(service.clone());
        self.selectors
            .insert(service.clone(), (selector.clone(), rarest));
    }

    fn remove(&mut self, service: &Key) {
        let Some((_, label)) = self.selectors.remove(service) else {
            return;
        };
        if let Some(services) = self.by_label.get_mut(&label)
            && services.remove(service)
            && services.is_empty()
        {
            self.by_label.remove(&label);
        }
    }
}
