//! Throwaway certificates for loopback.

use std::{fs, path::Path, process::Command, sync::Arc};

use readiness_common::tls_provider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};

pub struct Identity {
    pub certificate: String,
    pub key: String,
}

impl Identity {
    pub fn loopback() -> Self {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".into(), "localhost".into()]).expect("a certificate");
        Self { certificate: made.cert.pem(), key: made.signing_key.serialize_pem() }
    }

    /// Writes `tls.crt` and `tls.key`.
    pub fn write(&self, folder: &Path) {
        fs::create_dir_all(folder).expect("a folder");
        fs::write(folder.join("tls.key"), &self.key).expect("a key file");
        fs::write(folder.join("tls.crt"), &self.certificate).expect("a certificate file");
    }

    pub fn acceptor(&self) -> tokio_rustls::TlsAcceptor {
        let chain = vec![CertificateDer::from_pem_slice(self.certificate.as_bytes()).expect("a certificate")];
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes()).expect("a key");
        let builder = rustls::ServerConfig::builder_with_provider(tls_provider())
            .with_safe_default_protocol_versions()
            .expect("TLS");
        Arc::new(builder.with_no_client_auth().with_single_cert(chain, key).expect("a matching key")).into()
    }
}

/// A client that trusts the certificates in `bundle` and no others.
pub fn connector(bundle: &str) -> tokio_rustls::TlsConnector {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(bundle.as_bytes()).flatten());
    let builder =
        rustls::ClientConfig::builder_with_provider(tls_provider()).with_safe_default_protocol_versions().expect("TLS");
    Arc::new(builder.with_root_certificates(roots).with_no_client_auth()).into()
}

/// For the kinds of key and certificate that our own libraries cannot make.
pub fn openssl(folder: &Path, arguments: &str) {
    let output = Command::new("openssl").args(arguments.split(' ')).current_dir(folder).output().expect("openssl");
    assert!(output.status.success(), "openssl {arguments}: {}", String::from_utf8_lossy(&output.stderr));
}
