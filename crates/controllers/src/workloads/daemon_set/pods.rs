//! Builds the pods of a DaemonSet, and says which nodes should run one.

use skeg_client::Entry;
use skeg_kinds::placement::RequiredNodeAffinity;
use skeg_kinds::simulation::{MARK, asks_for_simulation};
use skeg_kinds::taints::{NOT_READY, UNREACHABLE, UNSCHEDULABLE, tolerates};
use skeg_object::{Str, Value, value};
use skeg_schema::View;
use skeg_schema::api::apps::v1::DaemonSet;
use skeg_schema::api::core::v1::{Node, Pod, PodMut, PodSpec, Taint, Toleration};

use super::rollout::Fit;
use crate::workloads::history::{History, VERSION_LABEL};
use crate::workloads::template;

const GENERATION: &str = "deprecated.daemonset.template.generation";
const GENERATION_LABEL: &str = "pod-template-generation";
const NODE_NAME: &str = "metadata.name";
/// The taints that every daemon pod tolerates, each with its effect.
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

/// The pod that a DaemonSet creates, before it is tied to a node.
pub(super) struct DaemonPodTemplate {
    pod: Value,
    choice: RequiredNodeAffinity,
}

/// A node's taints, which are cached with the informer's entry.
#[derive(Clone)]
struct Taints(Vec<Value>);

impl From<&Value> for Taints {
    fn from(node: &Value) -> Self {
        Self(Node::of(node).spec().taints().as_slice().to_vec())
    }
}

/// The node that a pod is bound to, or else the one that its node affinity names.
pub(super) fn target_node(pod: &Entry) -> Str {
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

/// The template's tolerations and those of every daemon pod, like upstream's
/// `AddOrUpdateDaemonPodTolerations`.
fn daemon_tolerations(spec: PodSpec<'_>) -> Vec<Value> {
    let mut tolerations = spec.tolerations().as_slice().to_vec();
    let mut tolerate = |(key, effect): (&str, &str)| {
        let toleration = value!({"key": key, "operator": "Exists", "effect": effect});
        let existing = tolerations.iter_mut().find(|existing| {
            let existing = Toleration::of(existing);
            existing.key() == key && existing.effect() == effect && existing.operator() == "Exists"
        });
        match existing {
            Some(existing) => *existing = toleration,
            None => tolerations.push(toleration),
        }
    };
    for taint in TOLERATED {
        tolerate(taint);
    }
    if spec.host_network().get() {
        tolerate(TOLERATED_ON_HOST_NETWORK);
    }
    // The node affinity by which a pod may ask for simulated nodes is replaced, so it has to ask
    // with a toleration.
    let tolerates_mark = tolerations
        .iter()
        .any(|existing| Toleration::of(existing).key() == MARK);
    if asks_for_simulation(spec) && !tolerates_mark {
        tolerations.push(value!({"key": MARK, "operator": "Exists"}));
    }
    tolerations
}

impl DaemonPodTemplate {
    pub(super) fn new(set: &Value, history: &History) -> Self {
        let template = DaemonSet::of(set).spec().template();
        let mut pod = template::pod(set, template);
        let mut view = PodMut::of(&mut pod);
        view.spec()
            .tolerations()
            .set(daemon_tolerations(template.spec()));
        view.metadata()
            .labels()
            .insert(VERSION_LABEL, &history.latest.label);
        if let Some(number) = set.annotation(GENERATION) {
            view.metadata().labels().insert(GENERATION_LABEL, number);
        }
        Self {
            pod,
            choice: RequiredNodeAffinity::of_pod(template.spec()),
        }
    }

    /// Whether the pod has the template's generation. It is then up to date, whatever became of its
    /// ControllerRevision.
    pub(super) fn has_generation(&self, pod: &Entry) -> bool {
        self.pod
            .label(GENERATION_LABEL)
            .is_some_and(|number| pod.labels()[GENERATION_LABEL] == number)
    }

    /// Whether a node should run this pod, like upstream's `NodeShouldRunDaemonPod`.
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
        if taints.iter().any(|taint| Taint::of(taint).key() == MARK) && !asks_for_simulation(spec) {
            return Fit::None;
        }
        let is_tolerated = |taint| {
            spec.tolerations()
                .iter()
                .any(|toleration| tolerates(toleration, taint))
        };
        let untolerated = taints
            .iter()
            .map(Taint::of)
            .filter(|&taint| !is_tolerated(taint));
        let fits = untolerated.map(|taint| match taint.effect().get() {
            "NoExecute" => Fit::None,
            "NoSchedule" => Fit::MayStay,
            _ => Fit::Wanted,
        });
        fits.min().unwrap_or(Fit::Wanted)
    }

    /// The pod for one node. It names the node by affinity and is bound by the scheduler, so that
    /// it can wait and preempt like any other pod.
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
