//! The certificate being served, which can be swapped between handshakes.

use std::{convert::Infallible, fmt, path::Path, sync::Arc, time::Duration};

use anyhow::Context;
use jiff::Timestamp;
use readiness_common::{daemon::Shared, tls_provider};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use tokio_rustls::TlsAcceptor;
use x509_parser::{extensions::GeneralName, parse_x509_certificate};

use crate::{
    metrics::Metrics,
    readiness::{Readiness, Subject},
};

/// A certificate and its key, which are known to belong together.
#[derive(Clone)]
pub struct Pair {
    pub certificate: String,
    pub key: String,
    pub expiry: Timestamp,
    pub names: Vec<String>,
    loaded: Arc<CertifiedKey>,
}

impl Pair {
    pub fn parse(certificate: String, key: String) -> anyhow::Result<Self> {
        let chain = CertificateDer::pem_slice_iter(certificate.as_bytes())
            .collect::<Result<Vec<_>, _>>()
            .context("tls.crt is not PEM")?;
        let (_, leaf) = parse_x509_certificate(chain.first().context("tls.crt holds no certificate")?)
            .context("tls.crt is malformed")?;
        let expiry = Timestamp::from_second(leaf.validity().not_after.timestamp()).unwrap_or(Timestamp::MAX);
        let alternatives = leaf
            .subject_alternative_name()
            .ok()
            .flatten()
            .map(|names| names.value.general_names.clone())
            .unwrap_or_default();
        let names = alternatives
            .iter()
            .filter_map(|name| if let GeneralName::DNSName(name) = name { Some((*name).into()) } else { None })
            .collect();
        let secret = PrivateKeyDer::from_pem_slice(key.as_bytes()).context("tls.key holds no private key")?;
        let loaded =
            CertifiedKey::from_der(chain, secret, &tls_provider()).context("tls.key does not go with tls.crt")?.into();
        Ok(Self { certificate, key, expiry, names, loaded })
    }
}

#[derive(Clone)]
pub struct Certificates {
    current: Shared<Option<Pair>>,
    complaint: Shared<String>,
    readiness: Readiness,
    metrics: Metrics,
}

impl Certificates {
    pub fn new(readiness: &Readiness, metrics: &Metrics) -> Self {
        readiness.expect(Subject::Certificate, "waiting for the certificate");
        let (readiness, metrics) = (readiness.clone(), metrics.clone());
        Self { current: Shared::default(), complaint: Shared::default(), readiness, metrics }
    }

    pub fn acceptor(&self) -> anyhow::Result<TlsAcceptor> {
        let builder = ServerConfig::builder_with_provider(tls_provider()).with_safe_default_protocol_versions()?;
        Ok(Arc::new(builder.with_no_client_auth().with_cert_resolver(Arc::new(self.clone()))).into())
    }

    /// Serves a new certificate. On an error, the last good one stays.
    pub fn update(&self, outcome: anyhow::Result<Pair>) {
        let mut current = self.current.lock();
        match outcome.map_err(|error| format!("cannot get the webhook's certificate: {error:#}")) {
            Ok(pair) => {
                if current.as_ref().is_none_or(|current| current.certificate != pair.certificate) {
                    tracing::info!(expiry = %pair.expiry, "serving a new webhook certificate");
                }
                self.metrics.set_certificate_expiry(pair.expiry);
                self.readiness.unblock(Subject::Certificate);
                self.complaint.lock().clear();
                *current = Some(pair);
            }
            Err(why) if current.is_none() => self.readiness.block(Subject::Certificate, why),
            Err(why) if *self.complaint.lock() == why => {}
            Err(why) => {
                tracing::warn!("{why}; the last one stays");
                *self.complaint.lock() = why;
            }
        }
    }

    /// A kubelet swaps a mounted Secret by moving a link, which file notifications miss. So this reads it again and again.
    pub async fn follow(&self, folder: &Path) -> Infallible {
        let read = |name| {
            std::fs::read_to_string(folder.join(name))
                .with_context(|| format!("cannot read {}", folder.join(name).display()))
        };
        loop {
            self.update(read("tls.crt").and_then(|certificate| Pair::parse(certificate, read("tls.key")?)));
            tokio::time::sleep(Duration::from_secs(2)).await;
        }
    }
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.current.lock().as_ref().map(|pair| pair.loaded.clone())
    }
}

impl fmt::Debug for Certificates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Certificates")
    }
}
