//! Parses PKCS #10 certificate requests and signs them with the cluster CA, for the
//! CertificateSigningRequest API.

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
use crate::InvalidCredential;
use crate::pem::to_pem;

/// How far a certificate is backdated, for clocks that are behind.
const BACKDATED_BY: i64 = 5 * 60;

/// A parsed certificate request. Parsing does not verify its signature, so that must have been
/// checked before.
pub struct CertificateRequest {
    /// The subject's common names, which give the user's name.
    pub names: Vec<String>,
    /// The subject's organizations, which give the user's groups.
    pub groups: Vec<String>,
    alternative_names: Vec<SanType>,
    /// The subject in DER, exactly as requested. The public key is kept the same way.
    subject: Vec<u8>,
    public_key: Vec<u8>,
}

impl CertificateRequest {
    /// Parses a request in PEM. Returns `None` if it is malformed, or if a common name or an
    /// organization has an unsupported encoding, as that could hide any name.
    pub fn from_pem(pem: &[u8]) -> Option<Self> {
        let (_, block) = x509_parser::pem::parse_x509_pem(pem).ok()?;
        let (_, request) = X509CertificationRequest::from_der(&block.contents).ok()?;
        let info = &request.certification_request_info;
        let text =
            |attribute: &AttributeTypeAndValue<'_>| attribute.as_str().ok().map(str::to_owned);
        let mut alternative_names = Vec::new();
        for extension in request.requested_extensions().into_iter().flatten() {
            if let ParsedExtension::SubjectAlternativeName(names) = extension {
                alternative_names.extend(names.general_names.iter().filter_map(alternative_name));
            }
        }
        let names = info.subject.iter_common_name().map(text);
        let groups = info.subject.iter_organization().map(text);
        Some(Self {
            names: names.collect::<Option<_>>()?,
            groups: groups.collect::<Option<_>>()?,
            alternative_names,
            subject: info.subject.as_raw().to_vec(),
            public_key: info.subject_pki.raw.to_vec(),
        })
    }

    /// Counts the subject alternative names: first the host names and IP addresses, then the email
    /// addresses and URIs.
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

/// Stands in for the requester's public key while rcgen builds the draft of a certificate.
struct Placeholder<'a> {
    der: &'a [u8],
    algorithm: &'static SignatureAlgorithm,
}

impl PublicKeyData for Placeholder<'_> {
    fn der_bytes(&self) -> &[u8] {
        self.der
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        self.algorithm
    }
}

impl Authority {
    /// Signs a request, and returns a certificate in PEM that is never a CA. It is valid for
    /// `seconds`, or until this CA expires.
    ///
    /// `usages` are named as in a CertificateSigningRequest, such as `client auth`.
    pub fn sign(
        &self,
        request: &CertificateRequest,
        usages: &[&str],
        now: Time,
        seconds: i64,
    ) -> Result<String, InvalidCredential> {
        let at = |unix: i64| (UNIX_EPOCH + Duration::from_secs(unix.unsigned_abs())).into();
        let mut serial = [0; 16];
        aws_lc_rs::rand::fill(&mut serial).map_err(InvalidCredential::because)?;
        let mut params = CertificateParams::default();
        params.not_before = at(now.unix() - BACKDATED_BY);
        params.not_after = at(self.expiry()?.min(now.unix() + seconds));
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
                    return Err(InvalidCredential::because(format_args!(
                        "this signer does not grant the usage {other:?}"
                    )));
                }
            }
        }
        let placeholder = Placeholder {
            der: &request.public_key,
            algorithm: self.issuer.key().algorithm(),
        };
        let draft = params
            .signed_by(&placeholder, &self.issuer)
            .map_err(InvalidCredential::because)?;
        Ok(to_pem(&self.with_subject_of(request, draft.der())?))
    }

    /// Replaces a draft certificate's subject and public key with the request's own DER, and signs
    /// the result again. rcgen keeps only one value for each subject attribute, and so only one
    /// group.
    fn with_subject_of(
        &self,
        request: &CertificateRequest,
        draft: &[u8],
    ) -> Result<Vec<u8>, InvalidCredential> {
        // Positions in RFC 5280's Certificate, and in its TBSCertificate.
        const TBS_CERTIFICATE: usize = 0;
        const SIGNATURE: usize = 2;
        const SUBJECT: usize = 5;
        const PUBLIC_KEY: usize = 6;

        let mut certificate = members(draft)?;
        let mut fields = members(&certificate[TBS_CERTIFICATE])?;
        fields[SUBJECT].clone_from(&request.subject);
        fields[PUBLIC_KEY].clone_from(&request.public_key);
        let to_be_signed = sequence(&fields);
        let signature = self
            .issuer
            .key()
            .sign(&to_be_signed)
            .map_err(InvalidCredential::because)?;
        certificate[TBS_CERTIFICATE] = to_be_signed;
        certificate[SIGNATURE] = yasna::construct_der(|writer| {
            writer.write_bitvec_bytes(&signature, signature.len() * 8)
        });
        Ok(sequence(&certificate))
    }
}

/// Splits a DER sequence into the DER of its members.
fn members(sequence: &[u8]) -> Result<Vec<Vec<u8>>, InvalidCredential> {
    yasna::parse_der(sequence, |reader| {
        reader.collect_sequence_of(|member| member.read_der())
    })
    .map_err(InvalidCredential::because)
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
        let pki = crate::ClusterPki::open(folder.path(), &[]).unwrap();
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
