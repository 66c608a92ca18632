//! What a claim asks for, and how its allocation is written.

use skeg_cel::{Origin, Program, device};
use skeg_object::{Value, value};
use skeg_schema::View;
use skeg_schema::api::core::v1::NodeSelector;
use skeg_schema::api::resource::v1::{self as resource, DeviceClassSpec, ExactDeviceRequest};

use super::DeviceClaim;
use super::slices::Device;
use crate::snapshot::objects::Objects;

pub(super) struct Wanted<'a> {
    pub claim: &'a DeviceClaim,
    /// Each with the ways to meet it, the best first.
    pub requests: Vec<Vec<Way<'a>>>,
}

pub(super) struct Way<'a> {
    request: &'a str,
    /// That of the request, or `REQUEST/SUBREQUEST`.
    pub name: String,
    class: DeviceClassSpec<'a>,
    selectors: Vec<Program>,
    /// None for all devices that match.
    pub count: Option<usize>,
    pub is_admin: bool,
}

impl<'a> Way<'a> {
    fn new(
        request: &'a str,
        name: String,
        given: ExactDeviceRequest<'a>,
        objects: &'a Objects,
    ) -> Result<Self, String> {
        let class_name = given.device_class_name().get();
        let class = objects
            .device_classes
            .get("", class_name)
            .map(DeviceClassSpec::of);
        let class = class
            .ok_or_else(|| format!("request {name}: device class {class_name} does not exist"))?;
        let selectors = class
            .selectors()
            .iter()
            .chain(given.selectors())
            .map(|selector| {
                let compiled = device::compile(selector.cel().expression().get(), Origin::Stored);
                compiled
                    .map(|(program, _)| program)
                    .map_err(|error| format!("request {name}: {error}"))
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

    pub(super) fn selects(&self, candidate: &Device<'_>) -> Result<bool, String> {
        let mut results = self
            .selectors
            .iter()
            .map(|selector| device::selects(selector, candidate.facts));
        let verdict = results
            .find(|result| *result != Ok(true))
            .unwrap_or(Ok(true));
        verdict.map_err(|error| format!("request {}: a selector fails: {error}", self.name))
    }

    /// Whether a list of requests means this one. An empty list means all.
    fn is_among<'n>(&self, mut names: impl ExactSizeIterator<Item = &'n str>) -> bool {
        names.len() == 0 || names.any(|name| name == self.request || name == self.name)
    }
}

impl<'a> Wanted<'a> {
    pub(super) fn new(claim: &'a DeviceClaim, objects: &'a Objects) -> Result<Self, String> {
        let requests = resource::DeviceClaim::of(&claim.wanted)
            .requests()
            .iter()
            .map(|request| {
                let name = request.name().get();
                let exact = request
                    .exactly()
                    .present()
                    .map(|exact| (name.to_owned(), exact));
                let listed = request
                    .first_available()
                    .iter()
                    .map(|sub| (format!("{name}/{}", sub.name().get()), sub.cast()));
                exact
                    .into_iter()
                    .chain(listed)
                    .map(|(full_name, given)| Way::new(name, full_name, given, objects))
                    .collect()
            });
        Ok(Self {
            claim,
            requests: requests.collect::<Result<_, _>>()?,
        })
    }

    /// Whether the claim's constraints let it have both devices. They may be the same one.
    pub(super) fn allows(
        &self,
        (way, device): (&Way<'_>, &Device<'_>),
        other: (&Way<'_>, &Device<'_>),
    ) -> bool {
        resource::DeviceClaim::of(&self.claim.wanted)
            .constraints()
            .iter()
            .all(|constraint| {
                let applies = [way, other.0]
                    .iter()
                    .all(|way| way.is_among(constraint.requests().strs()));
                let agree = |name| {
                    !device.attribute(name).is_null()
                        && device.attribute(name) == other.1.attribute(name)
                };
                !applies || constraint.match_attribute().opt().is_none_or(agree)
            })
    }

    pub(super) fn allocation(&self, picks: &[(&Way<'_>, Device<'_>)]) -> Value {
        let results = picks.iter().map(|(way, Device { id: [driver, pool, name], .. })| {
            let admin = way.is_admin.then_some(true);
            value!({
                "request": (way.name.as_str()), "driver": (*driver), "pool": (*pool), "device": (*name), "adminAccess": admin,
            })
        });
        let mut ways: Vec<_> = picks.iter().map(|(way, _)| *way).collect();
        ways.dedup_by(|a, b| a.name == b.name);
        let of_classes = ways.iter().flat_map(|way| {
            way.class.config().iter().map(|config| {
                value!({
                    "source": "FromClass", "requests": [(way.name.as_str())], "opaque": (config.opaque().to_value()),
                })
            })
        });
        let own = resource::DeviceClaim::of(&self.claim.wanted)
            .config()
            .iter();
        let own = own.filter(|config| {
            config.requests().is_empty()
                || ways
                    .iter()
                    .any(|way| way.is_among(config.requests().strs()))
        });
        let own = own.map(|config| {
            value!({
                "source": "FromClaim", "requests": (config.requests().to_value()), "opaque": (config.opaque().to_value()),
            })
        });
        let devices = value!({"results": (Value::from_iter(results)), "config": (Value::from_iter(of_classes.chain(own)))});
        value!({"devices": devices, "nodeSelector": (reach(picks))})
    }
}

/// A selector for the nodes that reach all of the devices.
fn reach(picks: &[(&Way<'_>, Device<'_>)]) -> Value {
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
        for (all, more) in [
            (&mut labels, term.match_expressions()),
            (&mut fields, term.match_fields()),
        ] {
            let new: Vec<_> = more
                .as_slice()
                .iter()
                .filter(|requirement| !all.contains(*requirement))
                .cloned()
                .collect();
            all.extend(new);
        }
    }
    match labels.is_empty() && fields.is_empty() {
        true => Value::Null,
        false => {
            value!({"nodeSelectorTerms": [{"matchExpressions": labels, "matchFields": fields}]})
        }
    }
}
