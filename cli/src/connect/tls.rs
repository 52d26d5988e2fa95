//! TLS that accepts what Go's does, or else names the key that it cannot use.

use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use readiness_common::{tls::AnyCertificate, tls_provider};
use rustls::{
    ClientConfig, DigitallySignedStruct, Error, InconsistentKeys, RootCertStore, SignatureScheme,
    client::{
        ResolvesClientCert, Resumption, WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
    sign::CertifiedKey,
};
use x509_parser::{parse_x509_certificate, public_key::PublicKey, time::ASN1Time};

use super::kubeconfig::Cluster;

const WAY_ROUND: &str = "which this plugin's TLS library cannot use. \
    Run `kubectl proxy`, and add --server=http://127.0.0.1:8001";

pub struct Settings {
    config: ClientConfig,
    server_name: Option<ServerName<'static>>,
}

impl Settings {
    pub fn new(cluster: &Cluster, credentials: Arc<dyn ResolvesClientCert>) -> anyhow::Result<Self> {
        let mut config = ClientConfig::builder_with_provider(tls_provider())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(verifier(cluster)?)
            .with_client_cert_resolver(credentials);
        // A resumed session would keep a client certificate that has since been renewed.
        config.resumption = Resumption::disabled();
        let server_name = cluster.tls_server_name.clone().map(ServerName::try_from).transpose();
        Ok(Self { config, server_name: server_name.context("tls-server-name is not a host name")? })
    }

    /// `inner`, with TLS on top for an `https` URL.
    pub fn secure<C>(&self, inner: C) -> HttpsConnector<C> {
        let mut builder = HttpsConnectorBuilder::new().with_tls_config(self.config.clone()).https_or_http();
        if let Some(name) = &self.server_name {
            builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name.clone()));
        }
        builder.enable_http1().wrap_connector(inner)
    }
}

/// The certificate is passed on unparsed, since rustls reads only X.509 v3 and MicroK8s issues v1.
pub fn client_certificate(chain: &[u8], key: &[u8]) -> anyhow::Result<Arc<CertifiedKey>> {
    let chain: Vec<_> = CertificateDer::pem_slice_iter(chain).flatten().collect();
    let leaf = chain.first().context("the client certificate is not PEM")?;
    let key = PrivateKeyDer::from_pem_slice(key).ok().context("the client key is not an unencrypted PEM key")?;
    let key = tls_provider().key_provider.load_private_key(key).map_err(|_| {
        anyhow!(
            "the client certificate's key is {}, {WAY_ROUND}",
            Key::of(leaf).map_or("of a kind".into(), |key| key.name)
        )
    })?;
    let pair = CertifiedKey::new(chain, key);
    let is_mismatch = pair.keys_match() == Err(InconsistentKeys::KeyMismatch.into());
    ensure!(!is_mismatch, "the client key does not go with the client certificate");
    Ok(pair.into())
}

fn verifier(cluster: &Cluster) -> anyhow::Result<Arc<dyn ServerCertVerifier>> {
    if cluster.insecure_skip_tls_verify {
        return Ok(Arc::new(AnyCertificate));
    }
    let Some(bundle) = cluster.authority()? else {
        let system = rustls_platform_verifier::Verifier::new(tls_provider());
        return Ok(Arc::new(Trust {
            usual: Arc::new(system.context("cannot load the system's CAs")?),
            bundle: Vec::new(),
        }));
    };
    let bundle: Vec<_> = CertificateDer::pem_slice_iter(&bundle).flatten().collect();
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(bundle.clone());
    let usual = WebPkiServerVerifier::builder_with_provider(roots.into(), tls_provider()).build();
    Ok(Arc::new(Trust { usual: usual.ok().context("certificate-authority holds no certificate")?, bundle }))
}

/// The usual checks, and beyond them trust in a server whose own certificate is in the bundle.
#[derive(Debug)]
struct Trust {
    usual: Arc<dyn ServerCertVerifier>,
    bundle: Vec<CertificateDer<'static>>,
}

impl Trust {
    fn is_pinned(&self, leaf: &CertificateDer<'_>, now: UnixTime) -> bool {
        let now = ASN1Time::from_timestamp(now.as_secs().cast_signed());
        let in_date =
            parse_x509_certificate(leaf).is_ok_and(|(_, leaf)| now.is_ok_and(|now| leaf.validity().is_valid_at(now)));
        in_date && self.bundle.iter().any(|trusted| trusted[..] == leaf[..])
    }
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        unusable_key("the server's", [leaf]).map_or(Ok(()), Err)?;
        if self.is_pinned(leaf, now) {
            rustls::client::verify_server_name(&ParsedCertificate::try_from(leaf)?, name)?;
            return Ok(ServerCertVerified::assertion());
        }
        let verified = self.usual.verify_server_cert(leaf, intermediates, name, ocsp, now);
        verified.map_err(|error| unusable_key("a CA's", intermediates.iter().chain(&self.bundle)).unwrap_or(error))
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls12_signature(message, leaf, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls13_signature(message, leaf, signature)
    }

    /// More than can be verified, so that a server with another key shows its certificate, and the error can name it.
    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        AnyCertificate.supported_verify_schemes()
    }
}

fn unusable_key<'a>(whose: &str, certificates: impl IntoIterator<Item = &'a CertificateDer<'a>>) -> Option<Error> {
    let key = certificates.into_iter().filter_map(Key::of).find(|key| !key.can_be_verified)?;
    Some(Error::General(format!("{whose} key is {}, {WAY_ROUND}", key.name)))
}

struct Key {
    name: String,
    can_be_verified: bool,
}

impl Key {
    fn of(certificate: &CertificateDer<'_>) -> Option<Self> {
        let (_, certificate) = parse_x509_certificate(certificate).ok()?;
        match certificate.public_key().parsed().ok()? {
            PublicKey::RSA(key) => {
                let bits = key.key_size();
                Some(Self { name: format!("RSA of {bits} bits"), can_be_verified: (2048..=8192).contains(&bits) })
            }
            // A point has a tag and two coordinates, each in whole bytes.
            PublicKey::EC(point) => {
                let bits = (point.data().len() / 2 * 8).min(521);
                Some(Self { name: format!("ECDSA P-{bits}"), can_be_verified: [256, 384].contains(&bits) })
            }
            _ => None,
        }
    }
}
