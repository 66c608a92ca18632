//! The strategy of NetworkPolicies. They are only stored and validated, since a network plugin
//! enforces them.

use skeg_object::{Errors, Time, Value, Warning};
use skeg_release::{Minor, Release};
use skeg_schema::View;
use skeg_schema::api::networking::v1::{
    IPBlock, NetworkPolicy, NetworkPolicyMut, NetworkPolicyPeer, NetworkPolicyPort,
    NetworkPolicySpec,
};

use crate::check::Check;
use crate::net::{self, Cidr};
use crate::table::{self, Column, Row};
use crate::{Strategy, Traits, Write, selectors};

pub(crate) struct NetworkPolicies;

impl Strategy for NetworkPolicies {
    fn traits(&self) -> Traits {
        Traits {
            generation: true,
            ..Traits::DEFAULT
        }
    }

    fn default(&self, object: &mut Value, _release: Release) {
        let mut policy = NetworkPolicyMut::of(object);
        let mut spec = policy.spec();
        for mut rule in spec.ingress().iter() {
            for mut port in rule.ports().iter() {
                port.protocol().set_if_unset("TCP");
            }
        }
        for mut rule in spec.egress().iter() {
            for mut port in rule.ports().iter() {
                port.protocol().set_if_unset("TCP");
            }
        }
        if spec.view().policy_types().is_empty() {
            let types = if spec.view().egress().is_empty() {
                vec!["Ingress"]
            } else {
                vec!["Ingress", "Egress"]
            };
            spec.policy_types().set(types);
        }
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let spec = NetworkPolicy::of(object).spec();
        selectors::validate(spec.pod_selector(), errors);
        let inward = spec.ingress().iter().flat_map(|rule| rule.ports());
        for port in inward.chain(spec.egress().iter().flat_map(|rule| rule.ports())) {
            validate_port(port, write.release, errors);
        }
        for peer in peers(spec) {
            validate_peer(peer, write.release, errors);
        }
        let types = spec.policy_types();
        if types.len() > 2 {
            return errors.push(types.invalid("may not specify more than two policyTypes"));
        }
        for direction in types.iter() {
            errors.one_of(direction, &["Ingress", "Egress"]);
        }
    }

    fn warn(&self, object: &Value, _write: &Write<'_>, warnings: &mut Vec<Warning>) {
        for block in peers(NetworkPolicy::of(object).spec()).map(NetworkPolicyPeer::ip_block) {
            let ranges = [block.cidr()].into_iter().chain(block.except());
            for range in ranges {
                net::warn_if_ambiguous(range, warnings);
            }
        }
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::NAME,
            Column::text("Pod-Selector", "The pods that it applies to."),
            Column::AGE,
        ]
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        let selector = NetworkPolicy::of(object).spec().pod_selector();
        table::row![
            object.name(),
            selectors::describe(selector),
            table::age(object, now)
        ]
    }
}

fn peers(spec: NetworkPolicySpec<'_>) -> impl Iterator<Item = NetworkPolicyPeer<'_>> {
    spec.ingress()
        .iter()
        .flat_map(|rule| rule.from())
        .chain(spec.egress().iter().flat_map(|rule| rule.to()))
}

fn validate_port(port: NetworkPolicyPort<'_>, release: Release, errors: &mut Errors) {
    errors.optional_one_of(port.protocol(), &["TCP", "UDP", "SCTP"]);
    let start = port.port().present();
    let end = port.end_port();
    if let Some(start) = start {
        net::validate_port(start, errors);
    }
    match start.map(|start| start.int()) {
        Some(Some(start)) => {
            if end.opt().is_some_and(|end| end < start) {
                let shown = if release.is_at_least(Minor::V1_37) {
                    end.get()
                } else {
                    start
                };
                errors.push(
                    end.path()
                        .invalid(shown, "must be greater than or equal to `port`"),
                );
            }
            errors.optional_within(end, net::PORTS);
        }
        Some(None) => errors.invalid_if(
            end.is_set(),
            end,
            "may not be specified when `port` is non-numeric",
        ),
        None => errors.invalid_if(
            end.is_set(),
            end,
            "may not be specified when `port` is not specified",
        ),
    }
}

fn validate_peer(peer: NetworkPolicyPeer<'_>, release: Release, errors: &mut Errors) {
    let by_label = [peer.pod_selector(), peer.namespace_selector()];
    for selector in by_label {
        selectors::validate(selector, errors);
    }
    let has_selector = by_label.iter().any(|selector| selector.is_set());
    if peer.ip_block().is_set() {
        validate_block(peer.ip_block(), release, errors);
        errors.forbidden_if(
            has_selector,
            peer,
            "may not specify both ipBlock and another peer",
        );
    } else {
        errors.required_if(!has_selector, peer, "must specify a peer");
    }
}

fn validate_block(block: IPBlock<'_>, release: Release, errors: &mut Errors) {
    if errors.required(block.cidr()) {
        net::validate_cidr(block.cidr(), block.cidr().get(), release, errors);
    }
    let Some(whole) = Cidr::parse(block.cidr().get()) else {
        return;
    };
    for exception in block.except() {
        if !net::validate_cidr(exception, exception.get(), release, errors) {
            continue;
        }
        let is_not_subset =
            |part: Cidr| part.prefix <= whole.prefix || whole.offset(part.address).is_none();
        let why = "must be a strict subset of `cidr`";
        errors.invalid_if(
            Cidr::parse(exception.get()).is_some_and(is_not_subset),
            exception,
            why,
        );
    }
}
