//! The pods of a DaemonSet, and the nodes that suit them.

use skeg_client::Entry;
use skeg_kinds::placement::NodeChoice;
use skeg_kinds::simulation::{MARK, asks_for_simulation};
use skeg_kinds::taints::{NOT_READY, UNREACHABLE, UNSCHEDULABLE, tolerates};
use skeg_object::{Str, Value, value};
use skeg_schema::View;
use skeg_schema::api::apps::v1::DaemonSet;
use skeg_schema::api::core::v1::{Node, Pod, PodMut, Taint, Toleration};

use super::rollout::Fit;
use crate::workloads::history::{History, VERSION_LABEL};
use crate::workloads::template;

const GENERATION: &str = "deprecated.daemonset.template.generation";
const GENERATION_LABEL: &str = "pod-template-generation";
const NODE_NAME: &str = "metadata.name";
const TOLERATED: [(&str, &str); 6] = [
    (NOT_READY, "NoExecute"),
    (UNREACHABLE, "NoExecute"),
    ("node.kubernetes.io/disk-pressure", "NoSchedule"),
    ("node.kubernetes.io/memory-pressure", "NoSchedule"),
    ("node.kubernetes.io/pid-pressure", "NoSchedule"),
    (UNSCHEDULABLE, "NoSchedule"),
];
const TOLERATED_ON_HOST_NETWORK: (&str, &str) =
    ("node.kubernetes.io/network-unavailable", "NoSchedule");

/// A pod that lacks only its node.
pub(super) struct Blueprint {
    pod: Value,
    choice: NodeChoice,
}

#[derive(Clone)]
struct Taints(Vec<Value>);

impl From<&Value> for Taints {
    fn from(node: &Value) -> Self {
        Self(Node::of(node).spec().taints().as_slice().to_vec())
    }
}

/// Where a pod is, or is meant to go.
pub(super) fn node_of(pod: &Entry) -> Str {
    if !pod.node().is_empty() {
        return pod.node().into();
    }
    let pod = pod.tree();
    let required = Pod::of(&pod)
        .spec()
        .affinity()
        .node_affinity()
        .required_during_scheduling_ignored_during_execution();
    let mut fields = required
        .node_selector_terms()
        .iter()
        .flat_map(|term| term.match_fields());
    let named = fields.find(|field| field.key() == NODE_NAME && field.operator() == "In");
    named.map_or("", |field| field.values().at(0).get()).into()
}

impl Blueprint {
    pub(super) fn new(set: &Value, history: &History) -> Self {
        let template = DaemonSet::of(set).spec().template();
        let mut tolerations = template.spec().tolerations().as_slice().to_vec();
        for (key, effect) in TOLERATED.into_iter().chain(
            template
                .spec()
                .host_network()
                .get()
                .then_some(TOLERATED_ON_HOST_NETWORK),
        ) {
            let is_it = |known: Toleration<'_>| {
                known.key() == key && known.effect() == effect && known.operator() == "Exists"
            };
            let toleration = value!({"key": key, "operator": "Exists", "effect": effect});
            match tolerations
                .iter_mut()
                .find(|known| is_it(Toleration::of(known)))
            {
                Some(known) => *known = toleration,
                None => tolerations.push(toleration),
            }
        }
        // The pod's node affinity is replaced, so the pod has to ask in another way.
        if asks_for_simulation(template.spec())
            && !tolerations.iter().any(|known| known["key"] == MARK)
        {
            tolerations.push(value!({"key": MARK, "operator": "Exists"}));
        }
        let mut pod = template::pod(set, template);
        let mut view = PodMut::of(&mut pod);
        view.spec().tolerations().set(tolerations);
        view.metadata()
            .labels()
            .insert(VERSION_LABEL, &history.latest.label);
        if let Some(number) = set.annotation(GENERATION) {
            view.metadata().labels().insert(GENERATION_LABEL, number);
        }
        Self {
            pod,
            choice: NodeChoice::of_pod(template.spec()),
        }
    }

    /// Whether the template has not changed since the pod was made, whatever became of its
    /// revision.
    pub(super) fn has_generation(&self, pod: &Entry) -> bool {
        self.pod
            .label(GENERATION_LABEL)
            .is_some_and(|number| pod.labels()[GENERATION_LABEL] == number)
    }

    pub(super) fn fit(&self, node: &Entry) -> Fit {
        let spec = Pod::of(&self.pod).spec();
        let name = node.key.name.as_str();
        if spec
            .node_name()
            .present()
            .is_some_and(|wanted| wanted != name)
            || !self.choice.matches(name, node.labels())
        {
            return Fit::None;
        }
        let Taints(taints) = node.digest();
        if taints.iter().any(|taint| taint["key"] == MARK) && !asks_for_simulation(spec) {
            return Fit::None;
        }
        let unborne = taints
            .iter()
            .map(Taint::of)
            .filter(|&taint| !spec.tolerations().iter().any(|it| tolerates(it, taint)));
        let fits = unborne.map(|taint| match taint.effect().get() {
            "NoExecute" => Fit::None,
            "NoSchedule" => Fit::MayStay,
            _ => Fit::Wanted,
        });
        fits.min().unwrap_or(Fit::Wanted)
    }

    /// The scheduler binds it, so that it can preempt and wait like any other.
    pub(super) fn pod(&self, node: &str) -> Value {
        let mut pod = self.pod.clone();
        let term =
            value!({"matchFields": [{"key": NODE_NAME, "operator": "In", "values": [node]}]});
        let mut view = PodMut::of(&mut pod);
        let required = value!({"nodeSelectorTerms": [term]});
        view.spec()
            .affinity()
            .edit()
            .node_affinity()
            .edit()
            .required_during_scheduling_ignored_during_execution()
            .set(required);
        pod
    }
}
