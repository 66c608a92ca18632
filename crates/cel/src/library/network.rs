//! The IP address and CIDR libraries: `ip()`, `cidr()` and their methods.

use std::net::{IpAddr, Ipv4Addr};

use super::{Invocation, Library};
use crate::cost::Cost;
use crate::error::{EvalResult, fail, quoted};
use crate::value::{Network, Opaque, Val, parse_address};

const PROPERTIES: &str =
    "isUnspecified|isLoopback|isLinkLocalMulticast|isLinkLocalUnicast|isGlobalUnicast";

pub(super) fn declare(library: &mut Library) {
    library.add("isIP(string) bool", Cost::Read(1), |call| {
        Ok(address(&call.args[0]).is_ok().into())
    });
    library.add("ip(string) IP", Cost::Read(1), |call| {
        Ok(Opaque::Ip(address(&call.args[0])?).into())
    });
    library.add("ip.isCanonical(string) bool", Cost::Read(2), |call| {
        Ok((address(&call.args[0])?.to_string() == call.text(0)).into())
    });
    library.add(".family(IP) int", Cost::Unit, |call| {
        Ok(Val::Int(if address(&call.args[0])?.is_ipv4() {
            4
        } else {
            6
        }))
    });
    library.add(&format!(".{PROPERTIES}(IP) bool"), Cost::Unit, property);

    library.add("isCIDR(string) bool", Cost::Read(1), |call| {
        Ok(network(&call.args[0]).is_ok().into())
    });
    library.add("cidr(string) CIDR", Cost::Read(1), |call| {
        Ok(Opaque::Cidr(network(&call.args[0])?).into())
    });
    library.add(".ip(CIDR) IP", Cost::Unit, |call| {
        Ok(Opaque::Ip(network(&call.args[0])?.address).into())
    });
    library.add(".prefixLength(CIDR) int", Cost::Unit, |call| {
        Ok(Val::Int(network(&call.args[0])?.bits.into()))
    });
    library.add(".masked(CIDR) CIDR", Cost::Unit, |call| {
        Ok(Opaque::Cidr(network(&call.args[0])?.masked()).into())
    });
    library.add_each(
        &["string", "IP"],
        ".containsIP(CIDR, $) bool",
        Cost::Within { network: false },
        |call| {
            Ok(network(&call.args[0])?
                .contains(address(&call.args[1])?)
                .into())
        },
    );
    library.add_each(
        &["string", "CIDR"],
        ".containsCIDR(CIDR, $) bool",
        Cost::Within { network: true },
        |call| {
            let outer = network(&call.args[0])?;
            let inner = network(&call.args[1])?;
            Ok((outer.bits <= inner.bits && outer.contains(inner.address)).into())
        },
    );
}

fn address(value: &Val<'_>) -> EvalResult<IpAddr> {
    match (value.opaque(), parse_address(value.text())) {
        (Some(&Opaque::Ip(address)), _) | (_, Some(address)) => Ok(address),
        _ => {
            let text = quoted(value.text());
            fail(format!(
                "IP Address {text} parse error during conversion from string: ParseAddr({text}): \
                 unable to parse IP"
            ))
        }
    }
}

fn network(value: &Val<'_>) -> EvalResult<Network> {
    match (value.opaque(), Network::parse(value.text())) {
        (Some(&Opaque::Cidr(network)), _) | (_, Some(network)) => Ok(network),
        _ => {
            // Upstream says this twice.
            const OPENING: &str = "network address parse error during conversion from string";
            fail(format!(
                "{OPENING}: {OPENING}: {} is not in CIDR notation",
                quoted(value.text())
            ))
        }
    }
}

fn property<'a>(call: &mut Invocation<'_, 'a>) -> EvalResult<Val<'a>> {
    let address = address(&call.args[0])?;
    let (local_unicast, local_multicast) = match address {
        IpAddr::V4(address) => (
            address.is_link_local(),
            address.octets().starts_with(&[224, 0, 0]),
        ),
        IpAddr::V6(address) => (
            address.is_unicast_link_local(),
            address.segments()[0] & 0xff0f == 0xff02,
        ),
    };
    let special = address.is_unspecified() || address.is_loopback() || address.is_multicast();
    Ok(Val::Bool(match call.name() {
        "isUnspecified" => address.is_unspecified(),
        "isLoopback" => address.is_loopback(),
        "isLinkLocalMulticast" => local_multicast,
        "isLinkLocalUnicast" => local_unicast,
        _ => !(special || local_unicast || address == Ipv4Addr::BROADCAST),
    }))
}
