//! What an unallocated ResourceClaim asks for, and how its allocation is written.

use skeg_cel::{Origin, Program, device};
use skeg_kinds::taints::tolerates;
use skeg_object::{Value, value};
use skeg_schema::View;
use skeg_schema::api::resource::v1::{
    self as resource, DeviceClass, DeviceClassSpec, DeviceTaint, ExactDeviceRequest,
};

use super::DeviceClaim;
use super::capacity::Shares;
use super::slices::Device;
use crate::Reason;
use crate::snapshot::objects::Objects;

/// A claim that is yet to be allocated.
pub(super) struct UnallocatedClaim<'a> {
    pub claim: &'a DeviceClaim,
    /// Its requests, each with the ways to meet it, the preferred one first.
    pub requests: Vec<Vec<Alternative<'a>>>,
}

/// One way to meet a request: its `exactly`, or one subrequest of its `firstAvailable`.
pub(super) struct Alternative<'a> {
    /// The name of the request.
    request: &'a str,
    /// The name in an allocation: `REQUEST` or `REQUEST/SUBREQUEST`.
    pub name: String,
    class: DeviceClassSpec<'a>,
    /// The CEL selectors of the DeviceClass and of the request.
    selectors: Vec<Program>,
    /// How many devices it needs, or `None` for all that match.
    pub count: Option<usize>,
    pub is_admin: bool,
    /// The request as the claim has it.
    pub given: ExactDeviceRequest<'a>,
}

/// A device that was chosen for a request.
#[derive(Clone, Copy)]
pub(super) struct Pick<'a> {
    pub alternative: &'a Alternative<'a>,
    pub device: Device<'a>,
    /// What the request takes of the device's capacities.
    pub shares: &'a Shares<'a>,
}

/// The reason for a request that cannot be used.
fn invalid_request(name: &str, why: impl std::fmt::Display) -> Reason {
    Reason::UnusableResourceClaim(format!("request {name}: {why}"))
}

impl<'a> Alternative<'a> {
    fn new(
        request: &'a str,
        name: String,
        given: ExactDeviceRequest<'a>,
        objects: &'a Objects,
    ) -> Result<Self, Reason> {
        let class_name = given.device_class_name().get();
        let class = objects
            .device_classes
            .get("", class_name)
            .map(|class| DeviceClass::of(class).spec());
        let class = class.ok_or_else(|| {
            invalid_request(
                &name,
                format_args!("device class {class_name} does not exist"),
            )
        })?;
        let selectors = class
            .selectors()
            .iter()
            .chain(given.selectors())
            .map(|selector| {
                let compiled = device::compile(selector.cel().expression().get(), Origin::Stored);
                compiled
                    .map(|(program, _)| program)
                    .map_err(|error| invalid_request(&name, error))
            });
        let selectors = selectors.collect::<Result<_, _>>()?;
        let count =
            (given.allocation_mode() != "All").then(|| given.count().opt().unwrap_or(1) as usize);
        Ok(Self {
            request,
            name,
            class,
            selectors,
            count,
            is_admin: given.admin_access().get(),
            given,
        })
    }

    /// Whether all selectors accept a device.
    pub(super) fn selects(&self, candidate: &Device<'_>) -> Result<bool, Reason> {
        for selector in &self.selectors {
            let accepts = device::selects(selector, candidate.facts()).map_err(|error| {
                invalid_request(&self.name, format_args!("a selector fails: {error}"))
            })?;
            if !accepts {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether a taint does not keep this request from a device. The effect `None`, and any that is
    /// added later, only informs.
    pub(super) fn accepts(&self, taint: DeviceTaint<'_>) -> bool {
        let mut tolerations = self.given.tolerations().iter();
        !matches!(taint.effect().get(), "NoSchedule" | "NoExecute")
            || tolerations.any(|toleration| tolerates(toleration.cast(), taint.cast()))
    }

    /// Whether a list of request names includes this one. An empty list means all requests.
    fn is_among<'n>(&self, mut names: impl ExactSizeIterator<Item = &'n str>) -> bool {
        names.len() == 0 || names.any(|name| name == self.request || name == self.name)
    }
}

impl<'a> UnallocatedClaim<'a> {
    pub(super) fn new(claim: &'a DeviceClaim, objects: &'a Objects) -> Result<Self, Reason> {
        let mut requests = Vec::new();
        for request in resource::DeviceClaim::of(&claim.wanted).requests() {
            let name = request.name().get();
            let mut alternatives = Vec::new();
            if let Some(exact) = request.exactly().present() {
                alternatives.push(Alternative::new(name, name.to_owned(), exact, objects)?);
            }
            for subrequest in request.first_available() {
                let full_name = format!("{name}/{}", subrequest.name().get());
                alternatives.push(Alternative::new(
                    name,
                    full_name,
                    subrequest.cast(),
                    objects,
                )?);
            }
            requests.push(alternatives);
        }
        Ok(Self { claim, requests })
    }

    /// Whether the claim's `matchAttribute` and `distinctAttribute` constraints let it have `new`
    /// beside its `earlier` picks.
    pub(super) fn allows<'p>(
        &self,
        new: &Pick<'_>,
        earlier: impl Iterator<Item = &'p Pick<'p>> + Clone,
    ) -> bool {
        let constraints = resource::DeviceClaim::of(&self.claim.wanted).constraints();
        constraints.iter().all(|constraint| {
            let covers = |pick: &Pick<'_>| pick.alternative.is_among(constraint.requests().strs());
            let must_match = constraint.match_attribute().is_set();
            let name = if must_match {
                constraint.match_attribute()
            } else {
                constraint.distinct_attribute()
            };
            if !covers(new) || !name.is_set() {
                return true;
            }
            let own = new.device.attribute(name.get());
            let mut others = earlier.clone().filter(|other| covers(other));
            !own.is_null()
                && others.all(|other| (other.device.attribute(name.get()) == own) == must_match)
        })
    }

    /// The claim's `status.allocation` for the devices that were picked on `node`.
    pub(super) fn allocation(&self, picks: &[Pick<'_>], node: &str) -> Value {
        let results: Value = picks.iter().map(Pick::result).collect();
        let mut alternatives: Vec<_> = picks.iter().map(|pick| pick.alternative).collect();
        alternatives.dedup_by(|a, b| a.name == b.name);
        let devices = value!({"results": results, "config": (self.configuration(&alternatives))});
        value!({"devices": devices, "nodeSelector": (node_selector(picks, node))})
    }

    /// How early in their `firstAvailable` lists the picks are: 8 for each request that got its
    /// first choice, 7 for a second choice, and so on.
    pub(super) fn preference(&self, picks: &[Pick<'_>]) -> i64 {
        const MAX_SUBREQUESTS: usize = 8;
        let is_picked = |alternative: &Alternative<'_>| {
            picks
                .iter()
                .any(|pick| pick.alternative.name == alternative.name)
        };
        let lists = self
            .requests
            .iter()
            .filter(|alternatives| alternatives.len() > 1);
        let ranks = lists.filter_map(|alternatives| alternatives.iter().position(is_picked));
        ranks
            .map(|rank| MAX_SUBREQUESTS.saturating_sub(rank) as i64)
            .sum()
    }

    /// The configuration for the drivers: that of the classes, and then the claim's own that
    /// applies.
    fn configuration(&self, alternatives: &[&Alternative<'_>]) -> Vec<Value> {
        let mut configuration = Vec::new();
        for alternative in alternatives {
            for config in alternative.class.config() {
                configuration.push(value!({
                    "source": "FromClass",
                    "requests": [(alternative.name.as_str())],
                    "opaque": (config.opaque().to_value()),
                }));
            }
        }
        for config in resource::DeviceClaim::of(&self.claim.wanted).config() {
            let requests = config.requests();
            if requests.is_empty()
                || alternatives
                    .iter()
                    .any(|alternative| alternative.is_among(requests.strs()))
            {
                configuration.push(value!({
                    "source": "FromClaim",
                    "requests": (requests.to_value()),
                    "opaque": (config.opaque().to_value()),
                }));
            }
        }
        configuration
    }
}

impl Pick<'_> {
    /// Its item in an allocation's `results`.
    fn result(&self) -> Value {
        let [driver, pool, name] = self.device.id;
        let spec = self.device.spec();
        let mut result = value!({
            "request": (self.alternative.name.as_str()),
            "driver": driver,
            "pool": pool,
            "device": name,
            "adminAccess": (self.alternative.is_admin.then_some(true)),
            "tolerations": (self.alternative.given.tolerations().value()),
            "bindingConditions": (spec.binding_conditions().value()),
            "bindingFailureConditions": (spec.binding_failure_conditions().value()),
        });
        if self.device.is_shareable() {
            result.set("shareID", uuid::Uuid::new_v4().to_string());
            for (name, amount) in self.shares {
                result.entry("consumedCapacity").set(name, *amount);
            }
        }
        result.make_map().retain(|_, field| !field.is_null());
        result
    }
}

/// A selector for the nodes that reach all of the devices. It is null if every node does.
fn node_selector(picks: &[Pick<'_>], node: &str) -> Value {
    if picks.iter().any(|pick| pick.device.is_tied_to_node()) {
        let by_name = value!({"key": "metadata.name", "operator": "In", "values": [node]});
        return value!({"nodeSelectorTerms": [{"matchFields": [by_name]}]});
    }
    let mut labels = Vec::new();
    let mut fields = Vec::new();
    let selectors = picks.iter().map(|pick| pick.device.node_selector());
    for term in selectors.flat_map(|selector| selector.node_selector_terms()) {
        add_new(&mut labels, term.match_expressions().as_slice());
        add_new(&mut fields, term.match_fields().as_slice());
    }
    if labels.is_empty() && fields.is_empty() {
        return Value::Null;
    }
    value!({"nodeSelectorTerms": [{"matchExpressions": labels, "matchFields": fields}]})
}

/// Appends the requirements of one term that earlier terms did not have.
fn add_new(requirements: &mut Vec<Value>, of_term: &[Value]) {
    let earlier = requirements.len();
    for requirement in of_term {
        if !requirements[..earlier].contains(requirement) {
            requirements.push(requirement.clone());
        }
    }
}
