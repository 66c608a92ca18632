//! Certificate requests: whom they are for, and the certificates that answer them.

use std::time::{Duration, UNIX_EPOCH};

use rcgen::{
    CertificateParams, ExtendedKeyUsagePurpose as Purpose, IsCa, KeyUsagePurpose as Usage,
    PublicKeyData, SanType, SignatureAlgorithm, SigningKey,
};
use skeg_object::Time;
use x509_parser::prelude::{
    AttributeTypeAndValue, FromDer, GeneralName, ParsedExtension, X509CertificationRequest,
};

use super::authority::Authority;
use crate::Unusable;
use crate::pem::to_pem;

/// Allows for clocks that are behind.
const BACKDATED_BY: i64 = 5 * 60;

/// A request whose signature has been checked elsewhere.
pub struct CertificateRequest {
    /// The subject's common names and organizations, which make a user and its groups.
    pub names: Vec<String>,
    pub groups: Vec<String>,
    alternative_names: Vec<SanType>,
    /// Both as they were sent.
    subject: Vec<u8>,
    public_key: Vec<u8>,
}

impl CertificateRequest {
    /// `None` also for a name in an encoding that is not read here, as it could be any name.
    pub fn from_pem(pem: &[u8]) -> Option<Self> {
        let (_, block) = x509_parser::pem::parse_x509_pem(pem).ok()?;
        let (_, request) = X509CertificationRequest::from_der(&block.contents).ok()?;
        let info = &request.certification_request_info;
        let text =
            |attribute: &AttributeTypeAndValue<'_>| attribute.as_str().ok().map(str::to_owned);
        let alternatives = request
            .requested_extensions()
            .into_iter()
            .flatten()
            .flat_map(|extension| match extension {
                ParsedExtension::SubjectAlternativeName(names) => &names.general_names[..],
                _ => &[],
            });
        Some(Self {
            names: info
                .subject
                .iter_common_name()
                .map(text)
                .collect::<Option<_>>()?,
            groups: info
                .subject
                .iter_organization()
                .map(text)
                .collect::<Option<_>>()?,
            alternative_names: alternatives.filter_map(alternative_name).collect(),
            subject: info.subject.as_raw().to_vec(),
            public_key: info.subject_pki.raw.to_vec(),
        })
    }

    /// How many of its alternative names are hosts or addresses, and how many are anything else.
    pub fn count_alternative_names(&self) -> (usize, usize) {
        let is_host = |name: &&SanType| matches!(name, SanType::DnsName(_) | SanType::IpAddress(_));
        let hosts = self.alternative_names.iter().filter(is_host).count();
        (hosts, self.alternative_names.len() - hosts)
    }
}

fn alternative_name(name: &GeneralName<'_>) -> Option<SanType> {
    Some(match *name {
        GeneralName::DNSName(host) => SanType::DnsName(host.try_into().ok()?),
        GeneralName::RFC822Name(address) => SanType::Rfc822Name(address.try_into().ok()?),
        GeneralName::URI(uri) => SanType::URI(uri.try_into().ok()?),
        GeneralName::IPAddress(&[a, b, c, d]) => SanType::IpAddress([a, b, c, d].into()),
        GeneralName::IPAddress(bytes) => {
            SanType::IpAddress(<[u8; 16]>::try_from(bytes).ok()?.into())
        }
        _ => return None,
    })
}

/// Stands in for the requester's key while rcgen drafts a certificate.
struct Placeholder<'a>(&'a [u8], &'static SignatureAlgorithm);

impl PublicKeyData for Placeholder<'_> {
    fn der_bytes(&self) -> &[u8] {
        self.0
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        self.1
    }
}

impl Authority {
    /// A certificate in PEM that is never an authority. `usages` are as a CertificateSigningRequest
    /// names them.
    pub fn sign(
        &self,
        request: &CertificateRequest,
        usages: &[&str],
        now: Time,
        seconds: i64,
    ) -> Result<String, Unusable> {
        let at = |unix: i64| (UNIX_EPOCH + Duration::from_secs(unix.unsigned_abs())).into();
        let mut serial = [0; 16];
        aws_lc_rs::rand::fill(&mut serial).map_err(Unusable::because)?;
        let mut params = CertificateParams::default();
        (params.not_before, params.not_after) = (
            at(now.unix() - BACKDATED_BY),
            at(self.expiry()?.min(now.unix() + seconds)),
        );
        params.serial_number = Some(serial.to_vec().into());
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params
            .subject_alt_names
            .clone_from(&request.alternative_names);
        for &usage in usages {
            match usage {
                "digital signature" | "signing" => params.key_usages.push(Usage::DigitalSignature),
                "key encipherment" => params.key_usages.push(Usage::KeyEncipherment),
                "client auth" => params.extended_key_usages.push(Purpose::ClientAuth),
                "server auth" => params.extended_key_usages.push(Purpose::ServerAuth),
                other => {
                    return Err(Unusable::because(format_args!(
                        "this signer does not grant the usage {other:?}"
                    )));
                }
            }
        }
        let key = self.issuer.key();
        let draft = params
            .signed_by(
                &Placeholder(&request.public_key, key.algorithm()),
                &self.issuer,
            )
            .map_err(Unusable::because)?;

        // rcgen keeps one value of each attribute, and so one group. The request's own subject and
        // key go in instead.
        const SUBJECT: usize = 5;
        let mut parts = members(draft.der())?;
        let mut body = members(&parts[0])?;
        body.splice(
            SUBJECT..SUBJECT + 2,
            [request.subject.clone(), request.public_key.clone()],
        );
        parts[0] = sequence(&body);
        let signature = key.sign(&parts[0]).map_err(Unusable::because)?;
        parts[2] = yasna::construct_der(|writer| {
            writer.write_bitvec_bytes(&signature, signature.len() * 8)
        });

        Ok(to_pem(&sequence(&parts)))
    }
}

fn members(sequence: &[u8]) -> Result<Vec<Vec<u8>>, Unusable> {
    yasna::parse_der(sequence, |reader| {
        reader.collect_sequence_of(|member| member.read_der())
    })
    .map_err(Unusable::because)
}

fn sequence(members: &[Vec<u8>]) -> Vec<u8> {
    yasna::construct_der(|writer| {
        writer.write_sequence(|list| {
            for der in members.iter() {
                list.next().write_der(der);
            }
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pem::{certificates, parse};

    #[test]
    fn a_certificate_keeps_every_group_of_its_request() {
        let folder = tempfile::tempdir().unwrap();
        let pki = crate::Pki::open(folder.path(), &[]).unwrap();
        let request = CertificateRequest::from_pem(include_bytes!("two-groups.csr")).unwrap();
        let pem = pki
            .authority
            .sign(&request, &["client auth"], Time::now(), 600)
            .unwrap();

        let chain = certificates(&pem).unwrap();
        let roots = certificates(&pki.ca_certificate).unwrap();
        let certificate = parse(&chain[0]).unwrap();
        let root = parse(&roots[0]).unwrap();
        certificate
            .verify_signature(Some(root.public_key()))
            .unwrap();
        assert_eq!(certificate.subject().to_string(), "O=staff, O=ops, CN=ann");
        assert_eq!(certificate.public_key().raw, request.public_key);
        assert_eq!(
            (certificate.is_ca(), request.count_alternative_names()),
            (false, (1, 1))
        );
    }
}
