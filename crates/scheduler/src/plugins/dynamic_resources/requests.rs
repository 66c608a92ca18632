//! What an unallocated ResourceClaim asks for, and how its allocation is written.

use skeg_cel::{Origin, Program, device};
use skeg_object::{Value, value};
use skeg_schema::View;
use skeg_schema::api::core::v1::NodeSelector;
use skeg_schema::api::resource::v1::{self as resource, DeviceClassSpec, ExactDeviceRequest};

use super::DeviceClaim;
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
            .map(DeviceClassSpec::of);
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
        })
    }

    /// Whether all selectors accept a device.
    pub(super) fn selects(&self, candidate: &Device<'_>) -> Result<bool, Reason> {
        for selector in &self.selectors {
            let accepts = device::selects(selector, candidate.facts).map_err(|error| {
                invalid_request(&self.name, format_args!("a selector fails: {error}"))
            })?;
            if !accepts {
                return Ok(false);
            }
        }
        Ok(true)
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

    /// Whether the claim's `matchAttribute` constraints let it have both devices. They may be the
    /// same one.
    pub(super) fn allows(
        &self,
        (alternative, device): (&Alternative<'_>, &Device<'_>),
        (other_alternative, other_device): (&Alternative<'_>, &Device<'_>),
    ) -> bool {
        let mut constraints = resource::DeviceClaim::of(&self.claim.wanted)
            .constraints()
            .iter();
        constraints.all(|constraint| {
            let applies = alternative.is_among(constraint.requests().strs())
                && other_alternative.is_among(constraint.requests().strs());
            let agree = |name| {
                !device.attribute(name).is_null()
                    && device.attribute(name) == other_device.attribute(name)
            };
            !applies || constraint.match_attribute().opt().is_none_or(agree)
        })
    }

    /// The claim's `status.allocation` for the devices that were picked.
    pub(super) fn allocation(&self, picks: &[(&Alternative<'_>, Device<'_>)]) -> Value {
        let mut results = Vec::new();
        for (alternative, device) in picks {
            let [driver, pool, name] = device.id;
            results.push(value!({
                "request": (alternative.name.as_str()),
                "driver": driver,
                "pool": pool,
                "device": name,
                "adminAccess": (alternative.is_admin.then_some(true)),
            }));
        }
        let mut alternatives: Vec<_> = picks.iter().map(|(alternative, _)| *alternative).collect();
        alternatives.dedup_by(|a, b| a.name == b.name);
        let devices = value!({"results": results, "config": (self.configuration(&alternatives))});
        value!({"devices": devices, "nodeSelector": (node_selector(picks))})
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

/// A selector for the nodes that reach all of the devices. It is null if every node does.
fn node_selector(picks: &[(&Alternative<'_>, Device<'_>)]) -> Value {
    let slices = || picks.iter().map(|(_, device)| device.slice);
    if let Some(local) = slices().find(|slice| !slice.node.is_empty()) {
        let by_name = value!({"key": "metadata.name", "operator": "In", "values": [(&local.node)]});
        return value!({"nodeSelectorTerms": [{"matchFields": [by_name]}]});
    }
    let mut labels = Vec::new();
    let mut fields = Vec::new();
    for term in
        slices().flat_map(|slice| NodeSelector::of(&slice.node_selector).node_selector_terms())
    {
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
